-- Space returns without VACUUM.  These are sizes, so heap's output differs.
CREATE EXTENSION IF NOT EXISTS zheap_inspect;
CREATE FUNCTION pages(regclass) RETURNS bigint LANGUAGE sql
  RETURN pg_relation_size($1) / current_setting('block_size')::int;
CREATE FUNCTION page_of(tid) RETURNS int LANGUAGE sql RETURN ($1::text::point)[0];
CREATE FUNCTION noise(bytes int, seed int) RETURNS text LANGUAGE sql
  RETURN (SELECT left(string_agg(md5(seed || ':' || g), ''), bytes) FROM generate_series(0, bytes / 32) g);

-- Deletes and rollbacks, also of rows so small that line pointers run out first
CREATE PROCEDURE churn(width int, keep bool, OUT flat bool) LANGUAGE plpgsql AS $$
DECLARE
  first bigint;
BEGIN
  CREATE TABLE churn (n int, filler text) WITH (autovacuum_enabled = off);
  COMMIT;
  FOR round IN 1..20 LOOP
    INSERT INTO churn SELECT g, repeat('x', width) FROM generate_series(1, 10000) g;
    IF keep THEN
      COMMIT;
      DELETE FROM churn;
      COMMIT;
    ELSE
      ROLLBACK;
    END IF;
    first = coalesce(first, pages('churn'));
  END LOOP;
  flat = pages('churn') <= 1.2 * first;
  DROP TABLE churn;
END $$;
CALL churn(100, true, NULL);
CALL churn(100, false, NULL);
CALL churn(0, false, NULL);

-- A rollback to a savepoint frees space for the same transaction.
CREATE TABLE item (n int, filler text) WITH (autovacuum_enabled = off);
BEGIN;
SAVEPOINT s;
INSERT INTO item SELECT g, repeat('x', 100) FROM generate_series(1, 5000) g;
SELECT pages('item') AS before \gset
ROLLBACK TO s;
INSERT INTO item SELECT g, repeat('x', 100) FROM generate_series(1, 5000) g;
COMMIT;
SELECT pages('item') = :before AS flat;

-- A full page stays closed to new rows until a quarter of it is free.
DELETE FROM item WHERE page_of(ctid) = 3 AND n % 10 = 0;
DELETE FROM item WHERE page_of(ctid) = 5 AND n % 2 = 0;
VACUUM item;
\c
WITH new AS (INSERT INTO item SELECT 0, repeat('x', 100) FROM generate_series(1, 200) RETURNING ctid)
SELECT DISTINCT page_of(ctid) FROM new WHERE page_of(ctid) < 10;

-- Its own rows may use the room, and one that must move goes nearby.
UPDATE item SET filler = repeat('y', 500) WHERE n = (SELECT min(n) FROM item WHERE page_of(ctid) = 3)
  RETURNING page_of(ctid);
DELETE FROM item WHERE page_of(ctid) IN (7, 55) AND n % 2 = 0;
UPDATE item SET filler = repeat('y', 1000) WHERE n = (SELECT min(n) FROM item WHERE page_of(ctid) = 50)
  RETURNING page_of(ctid);
DROP TABLE item;

-- A transaction starts a new page sooner than be split.
CREATE TABLE line (batch int, filler text) WITH (autovacuum_enabled = off);
DO $$
BEGIN
  FOR b IN 1..100 LOOP
    FOR i IN 1..9 LOOP
      INSERT INTO line VALUES (b, repeat('x', 80));
    END LOOP;
    COMMIT;
  END LOOP;
END $$;
SELECT max(n) AS pages_of_a_batch FROM (SELECT count(DISTINCT page_of(ctid)) n FROM line GROUP BY batch);
DROP TABLE line;

-- Line pointers are not reused while an abort could bring an index back.
CREATE TABLE indexed (n int) WITH (autovacuum_enabled = off);
CREATE INDEX indexed_n ON indexed (n);
INSERT INTO indexed SELECT FROM generate_series(1, 509);
DELETE FROM indexed;
BEGIN;
DROP INDEX indexed_n;
WITH new AS (INSERT INTO indexed VALUES (0) RETURNING ctid) SELECT page_of(ctid) FROM new;
ROLLBACK;
DROP TABLE indexed;

-- Once the index is gone for good, they are.
CREATE TABLE unindexed (n int) WITH (autovacuum_enabled = off);
CREATE INDEX unindexed_n ON unindexed (n);
DROP INDEX unindexed_n;
BEGIN;
INSERT INTO unindexed SELECT FROM generate_series(1, 509);
ROLLBACK;
INSERT INTO unindexed SELECT FROM generate_series(1, 509);
SELECT pages('unindexed');
DROP TABLE unindexed;

-- The largest rows find emptied pages.
CREATE TABLE large (body text STORAGE PLAIN) WITH (autovacuum_enabled = off);
DO $$
BEGIN
  FOR round IN 1..5 LOOP
    INSERT INTO large SELECT repeat('x', 8040) FROM generate_series(1, 20);
    ROLLBACK;
  END LOOP;
END $$;
SELECT pages('large');
DROP TABLE large;

-- While a page has room, new rows come last, whoever else is running.
CREATE TABLE ordered (n int) WITH (autovacuum_enabled = off);
BEGIN;
INSERT INTO ordered VALUES (0);
ROLLBACK;
INSERT INTO ordered VALUES (1);
\c
INSERT INTO ordered VALUES (2);
SELECT ctid, n FROM ordered;
DROP TABLE ordered;

-- Rows that grow and shrink
CREATE TABLE elastic (id int PRIMARY KEY, body text) WITH (autovacuum_enabled = off);
INSERT INTO elastic SELECT g, repeat('x', 20 + (hashint4(g) & 65535) % 381) FROM generate_series(1, 5000) g;
DO $$
BEGIN
  FOR pass IN 1..20 LOOP
    UPDATE elastic SET body = repeat('x', 20 + (hashint4(id * 100 + pass) & 65535) % 381);
    COMMIT;
  END LOOP;
END $$;
CREATE TABLE fresh AS TABLE elastic;
SELECT pages('elastic') <= 1.25 * pages('fresh') AS compact;
DROP TABLE elastic, fresh;

-- TOAST
CREATE TABLE doc (id int PRIMARY KEY, n int, body text) WITH (autovacuum_enabled = off, toast.autovacuum_enabled = off);
CREATE TABLE heap_doc (LIKE doc) USING heap;
SELECT reltoastrelid::regclass AS chunks FROM pg_class WHERE relname = 'doc' \gset
SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE pg_class.oid = :'chunks'::regclass;
INSERT INTO doc SELECT g, 0, noise(20000, g) FROM generate_series(1, 50) g;
INSERT INTO heap_doc TABLE doc;
SELECT pages(:'chunks') AS loaded \gset
SELECT :loaded <= 1.02 * pages(reltoastrelid) AS compact FROM pg_class WHERE relname = 'heap_doc';

BEGIN;
UPDATE doc SET n = 1;
SELECT pg_stat_get_xact_tuples_hot_updated('doc'::regclass) AS in_place;
SELECT count(*) AS chunk_changes FROM undo_records()
 WHERE xid = pg_current_xact_id() AND relfilenode = pg_relation_filenode(:'chunks');
COMMIT;

DO $$
BEGIN
  FOR round IN 1..20 LOOP
    UPDATE doc SET body = substr(body, 2) || 'x';
    COMMIT;
  END LOOP;
END $$;
SELECT pages(:'chunks') <= 2.5 * :loaded AS flat;
DROP TABLE doc, heap_doc;

DROP ROUTINE pages, page_of, noise, churn;
DROP EXTENSION zheap_inspect;
