--
-- Every kind of scan and index, on pages that hold more rows than heap's can
--
CREATE TABLE grain (n int) WITH (autovacuum_enabled = off);
INSERT INTO grain SELECT generate_series(1, 3000);
DELETE FROM grain WHERE n % 10 = 0;
VACUUM grain;

-- Count the matches by each kind of scan, with one index in place.
CREATE FUNCTION through(definition text, condition text)
RETURNS TABLE (scan text, matches bigint) LANGUAGE plpgsql AS $$
DECLARE
  query text := 'SELECT n FROM grain WHERE ' || condition;
  method text;
  plan json;
BEGIN
  EXECUTE 'CREATE INDEX probe ON grain USING ' || definition;
  FOREACH method IN ARRAY '{seqscan, indexscan, bitmapscan}'::text[] LOOP
    PERFORM set_config('enable_' || m, (m = method)::text, true)
      FROM unnest('{seqscan, indexscan, bitmapscan}'::text[]) m;
    EXECUTE 'EXPLAIN (FORMAT json) ' || query INTO plan;
    CONTINUE WHEN (plan -> 0 -> 'Plan' ->> 'Disabled')::bool;
    scan := plan -> 0 -> 'Plan' ->> 'Node Type';
    EXECUTE format('SELECT count(*) FROM (%s OFFSET 0) q', query) INTO matches;
    RETURN NEXT;
  END LOOP;
  DROP INDEX probe;
END $$;
SELECT * FROM through('btree (n)', 'n BETWEEN 280 AND 1600');
SELECT * FROM through('btree ((n % 2)) WHERE n > 280', 'n % 2 = 1 AND n > 280');
SELECT * FROM through('hash ((n % 3))', 'n % 3 = 1');
SELECT * FROM through('gist (point(n, n))', 'point(n, n) <@ box ''(280,280),(1600,1600)''');
SELECT * FROM through('spgist (point(n, n))', 'point(n, n) <@ box ''(280,280),(1600,1600)''');
SELECT * FROM through('gin ((ARRAY[n % 3]))', 'ARRAY[n % 3] @> ''{1}''');
SELECT * FROM through('gin (to_tsvector(''simple'', n::text))',
  'to_tsvector(''simple'', n::text) @@ ''4:*''');
SELECT * FROM through('brin (n) WITH (pages_per_range = 1)', 'n BETWEEN 280 AND 1600');
SELECT * FROM through('brin (n int4_bloom_ops)', 'n = 499');

-- TIDs with high offsets, as values and as addresses
CREATE TABLE address AS SELECT ctid AS place FROM grain;
CREATE INDEX ON address USING brin (place tid_minmax_multi_ops (values_per_range = 8));
SET enable_seqscan = off;
SELECT count(*) FROM address WHERE place > '(0,0)';
SELECT count(*), sum(n) FROM grain WHERE ctid = ANY (ARRAY(SELECT place FROM address));
SELECT count(*), sum(n) FROM grain WHERE ctid > '(0,0)';
RESET enable_seqscan;
SELECT count(*), sum(n) FROM grain TABLESAMPLE SYSTEM (100);
SELECT count(*), sum(n) FROM grain TABLESAMPLE BERNOULLI (100);

-- Entries of rolled-back and deleted rows must not lead to the rows that
-- follow them.
CREATE UNIQUE INDEX ON grain (n);
SET enable_seqscan = off;
BEGIN;
INSERT INTO grain SELECT generate_series(5001, 6000);
ROLLBACK;
DELETE FROM grain WHERE n % 2 = 1;
INSERT INTO grain SELECT generate_series(7001, 8000);
SELECT count(*) FROM grain WHERE n BETWEEN 5001 AND 6000;
VACUUM grain;
INSERT INTO grain SELECT generate_series(5001, 6000);
SELECT count(*), sum(n) FROM grain WHERE n > 0;
RESET enable_seqscan;
SELECT count(*), sum(n) FROM grain;

-- ANALYZE sees all rows, and in their physical order.
CLUSTER grain USING grain_n_idx;
ANALYZE grain;
SELECT reltuples, correlation FROM pg_class, pg_stats WHERE relname = 'grain' AND tablename = relname;

DROP TABLE grain, address;
DROP FUNCTION through;
