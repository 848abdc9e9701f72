-- Each rule of pg_stat_engine_advice.  suites-long/advice checks it against benchmarks.
CREATE SCHEMA advice;
SET search_path = advice;
SET default_table_access_method = heap;
SET default_statistics_target = 1000;

CREATE TABLE template (id int PRIMARY KEY, n int, tags int[], pad int8, note text);
CREATE TYPE pair AS (a int, b int);
DO $$
DECLARE name text;
BEGIN
  FOREACH name IN ARRAY '{updated, gin_changed, gin_spared, gin_full, queue, quiet, small, catalog, owned, skipped, unanalyzed}'::text[]
  LOOP
    EXECUTE format('CREATE TABLE %I (LIKE template INCLUDING ALL)
                    WITH (fillfactor = 40, autovacuum_enabled = off)', name);
    EXECUTE format('INSERT INTO %I SELECT g, 0, ''{}'', 0, nullif(g %% 3, 0) FROM generate_series(1, %s) g',
                   name, CASE name WHEN 'quiet' THEN 20000 ELSE 2000 END);
  END LOOP;
END $$;
DROP TABLE template;
CREATE INDEX gin_changed_tags ON gin_changed USING gin (tags);
CREATE INDEX ON gin_spared USING gin (tags);
CREATE TABLE gin_zheap (LIKE gin_changed INCLUDING ALL) USING zheap WITH (autovacuum_enabled = off);
INSERT INTO gin_zheap TABLE gin_changed;
CREATE INDEX gin_full_tags ON gin_full USING gin (tags);
ALTER TABLE gin_full SET (fillfactor = 100);
VACUUM FULL gin_full;
CREATE TABLE growing USING zheap WITH (autovacuum_enabled = off) AS SELECT '' AS note FROM generate_series(1, 2000);
CREATE TABLE no_columns AS SELECT FROM generate_series(1, 10);
ALTER TABLE skipped ALTER note SET STATISTICS 0;
ALTER TABLE small ALTER pad SET STATISTICS 0;
ALTER TABLE catalog SET (user_catalog_table = yes);
ALTER EXTENSION plpgsql ADD TABLE owned;

UPDATE updated SET id = -id;
UPDATE gin_changed SET tags = '{1}';
UPDATE gin_zheap SET tags = '{1}';
UPDATE gin_spared SET n = 1;
UPDATE gin_full SET n = 1 WHERE id <= 1500;
UPDATE growing SET note = repeat('x', 300);
UPDATE catalog SET n = 1;
UPDATE owned SET n = 1;
DELETE FROM queue WHERE id > 10;
SELECT pg_stat_force_next_flush();
ANALYZE updated, gin_changed, gin_spared, gin_full, gin_zheap, growing, no_columns, queue, quiet, small, catalog, owned, skipped;

SELECT relname, amname, advised_amname, reason, updates_per_row, round(in_place_share::numeric, 1) AS in_place
  FROM pg_stat_engine_advice WHERE schemaname = 'advice' ORDER BY relname;
ALTER EXTENSION plpgsql DROP TABLE owned;

-- zedstore.  Tables count as large by the size that their statistics give.
CREATE SCHEMA columns;
DO $$
DECLARE name text;
BEGIN
  FOREACH name IN ARRAY '{scanned, scanned_small, scanned_once, scanned_changed, looked_up, packed, packed_updated, packed_queue}'::text[]
  LOOP
    EXECUTE format('CREATE TABLE columns.%I (id int PRIMARY KEY, n int) USING %s WITH (autovacuum_enabled = off);
                    INSERT INTO columns.%1$I SELECT g, 0 FROM generate_series(1, 2000) g',
                   name, CASE WHEN name LIKE 'packed%' THEN 'zedstore' ELSE 'zheap' END);
    FOR i IN 1 .. CASE name WHEN 'scanned_once' THEN 1 ELSE 12 END LOOP
      EXECUTE format('SELECT sum(n) FROM columns.%I', name);
    END LOOP;
  END LOOP;
  FOR i IN 1 .. 4000 LOOP
    PERFORM n FROM columns.looked_up WHERE id = i % 2000 + 1;
  END LOOP;
END $$;
UPDATE columns.scanned_changed SET n = 1 WHERE id <= 100;
UPDATE columns.packed SET n = 1 WHERE id <= 100;
UPDATE columns.packed_updated SET n = 1;
DELETE FROM columns.packed_queue WHERE id > 10;
SELECT pg_stat_force_next_flush();
ANALYZE columns.scanned, columns.scanned_small, columns.scanned_once, columns.scanned_changed, columns.looked_up;
SELECT bool_and(pg_restore_relation_stats('schemaname', 'columns', 'relname', name, 'relpages', 100000))
  FROM unnest('{scanned, scanned_once, scanned_changed, looked_up}'::text[]) name;
SELECT relname, amname, advised_amname, reason FROM pg_stat_engine_advice WHERE schemaname = 'columns' ORDER BY relname;

-- The expected size is that of a rewrite, and so gives a zheap table's bloat.
ALTER TABLE quiet DROP pad, SET ACCESS METHOD zheap, RESET (fillfactor);
DELETE FROM quiet WHERE id % 4 <> 0;
ANALYZE quiet;
SELECT round(100 * greatest(1 - expected_bytes / nullif(table_bytes, 0)::numeric, 0)) BETWEEN 70 AND 80 AS bloat,
       expected_bytes AS expected
  FROM pg_stat_engine_advice WHERE relid = 'quiet'::regclass \gset
VACUUM FULL quiet;
SELECT :'bloat' AS is_three_quarters, abs(pg_relation_size('quiet') - :expected) <= 8192 AS as_expected;

-- A column's width is not for everyone.
CREATE ROLE regress_advice_guest;
SET ROLE regress_advice_guest;
SELECT expected_bytes, reason FROM pg_stat_engine_advice WHERE schemaname = 'advice' AND relname = 'small';
RESET ROLE;
DROP ROLE regress_advice_guest;

CREATE TABLE kinds (n int, p pair, t timestamptz, s text) PARTITION BY RANGE (n);
CREATE TABLE kinds_all PARTITION OF kinds DEFAULT;
CREATE INDEX plain ON kinds (n);
CREATE INDEX summary ON kinds_all USING brin (n);
CREATE INDEX hashed ON kinds_all USING hash (n);
CREATE INDEX composite ON kinds_all (p);
CREATE INDEX expression ON kinds_all (lower(s COLLATE "C"));
SELECT name, pg_index_moves_rows(name)
  FROM unnest('{plain, summary, hashed, composite, expression, 0}'::regclass[]) name;
SELECT pg_index_moves_rows('kinds');

SET client_min_messages = warning;
DROP SCHEMA advice, columns CASCADE;
