-- An index method that knows nothing of zheap finds what a sequential scan does.
CREATE EXTENSION bloom;
CREATE EXTENSION dblink;

CREATE TABLE item (id int PRIMARY KEY, colour int, shape text, n int, note text)
  USING zheap WITH (autovacuum_enabled = off);

-- Run a query with one kind of scan, and make sure that it was used.
CREATE FUNCTION found_by(scan text, condition text) RETURNS item[] LANGUAGE plpgsql AS $$
DECLARE
  query text := 'SELECT array_agg(i ORDER BY i) FROM item i WHERE ' || condition;
  plan json;
  result item[];
BEGIN
  PERFORM set_config('enable_seqscan', (scan = 'Seq Scan')::text, true),
          set_config('enable_bitmapscan', (scan = 'item_bloom')::text, true),
          set_config('enable_indexscan', 'off', true);
  EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
  IF strpos(plan::text, scan) = 0 THEN
    RAISE 'the plan has no %: %', scan, plan;
  END IF;
  EXECUTE query INTO result;
  RETURN result;
END $$;

CREATE PROCEDURE compare(after text, expected_rows int) LANGUAGE plpgsql AS $$
DECLARE
  condition text;
  indexed item[];
  total int := 0;
BEGIN
  FOR condition IN
    SELECT format('colour = %s', g) FROM generate_series(0, 9) g UNION ALL
    SELECT format('shape = %L', g) FROM generate_series(0, 6) g
  LOOP
    indexed := found_by('item_bloom', condition);
    IF indexed IS DISTINCT FROM found_by('Seq Scan', condition) THEN
      RAISE 'after %, the scans differ for %', after, condition;
    END IF;
    total := total + coalesce(cardinality(indexed), 0);
  END LOOP;
  -- Each row has one of the colours and one of the shapes.
  IF total <> 2 * expected_rows THEN
    RAISE 'after %, the index found % rows, not twice %', after, total, expected_rows;
  END IF;
END $$;

CREATE PROCEDURE fill(first int, last int) LANGUAGE sql AS $$
  INSERT INTO item SELECT g, g % 10, g % 7, 0, '' FROM generate_series(first, last) g
$$;

CALL fill(1, 2000);
CREATE INDEX item_bloom ON item USING bloom (colour, shape);
CALL compare('the build', 2000);
CALL fill(2001, 4000);
CALL compare('inserts', 4000);

SELECT dblink_connect('dbname=' || current_database());
SELECT dblink_exec('BEGIN ISOLATION LEVEL REPEATABLE READ');
SELECT dblink_exec($$CALL compare('taking a snapshot', 4000)$$);

UPDATE item SET n = n + 1;
CALL compare('updates in place', 4000);
UPDATE item SET colour = (colour + 1) % 10 WHERE id % 3 = 0;
CALL compare('updates of its column', 4000);
UPDATE item SET id = -id WHERE id % 11 = 0;
CALL compare('updates of a B-tree''s column', 4000);
UPDATE item SET id = -id, shape = '0' WHERE id % 13 = 0;
CALL compare('updates of both', 4000);
UPDATE item SET note = repeat('x', 300) WHERE id % 5 = 0;
CALL compare('moves to other pages', 4000);
DELETE FROM item WHERE id % 4 = 0;
CALL compare('deletes', 3000);

BEGIN;
CALL fill(4001, 5000);
UPDATE item SET colour = 0, n = n + 1 WHERE id % 2 = 0;
SAVEPOINT s;
DELETE FROM item WHERE abs(id) <= 1000;
UPDATE item SET shape = '1';
CALL compare('own changes', 3250);
ROLLBACK TO s;
CALL compare('a rollback to a savepoint', 4000);
ROLLBACK;
CALL compare('a rollback', 3000);

VACUUM item;
CALL compare('VACUUM under an old snapshot', 3000);
SELECT dblink_exec($$CALL compare('all that, for the old snapshot', 4000)$$);
SELECT dblink_exec('COMMIT');

VACUUM (INDEX_CLEANUP on) item;
CALL compare('VACUUM', 3000);
CALL fill(4001, 7000);
CALL compare('reuse of the space', 6000);
REINDEX INDEX CONCURRENTLY item_bloom;
CALL compare('REINDEX', 6000);
VACUUM FULL item;
CALL compare('VACUUM FULL', 6000);
