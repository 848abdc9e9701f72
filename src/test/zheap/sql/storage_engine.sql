--
-- Choosing the engine: the storage_engine setting and table option
--
\set VERBOSITY sqlstate
CREATE SCHEMA choice;
SET search_path = choice;
CREATE VIEW engines AS
  SELECT relname, amname, reloptions
  FROM pg_class c JOIN pg_am a ON a.oid = c.relam
  WHERE relnamespace = 'choice'::regnamespace AND relkind <> 'i' ORDER BY 1;

-- The setting is a second name for default_table_access_method.
SET storage_engine = heap;
CREATE TABLE set_heap (n int);
SHOW default_table_access_method;
SET default_table_access_method = zheap;
CREATE TABLE set_zheap (n int);
SELECT setting, boot_val, context FROM pg_settings WHERE name = 'storage_engine';
BEGIN;
SET LOCAL storage_engine = heap;
SELECT current_setting('default_table_access_method');
COMMIT;
SELECT current_setting('storage_engine');

-- It takes any table access method, and nothing else.
CREATE ACCESS METHOD third TYPE TABLE HANDLER heap_tableam_handler;
SET storage_engine = third;
CREATE TABLE set_third (n int);
SET storage_engine = nonesuch;
SET storage_engine = '';
SET storage_engine = btree;

-- The option means the same as USING, and is not stored.
SET storage_engine = heap;
CREATE TABLE by_using (n int) USING zheap;
CREATE TABLE by_option (n int) WITH (storage_engine = 'zheap', fillfactor = 50);
CREATE TABLE by_both (n int) USING zheap WITH (storage_engine = 'zheap');
CREATE TABLE by_option_as WITH (storage_engine = 'zheap') AS SELECT 1 AS n;
CREATE MATERIALIZED VIEW by_option_view WITH (storage_engine = 'zheap') AS SELECT 1 AS n;
SET storage_engine = zheap;
CREATE TABLE by_option_heap (n int) WITH (storage_engine = 'heap');
CREATE TABLE bad (n int) USING heap WITH (storage_engine = 'zheap');
CREATE TABLE bad (n int) WITH (storage_engine = 'zheap', storage_engine = 'heap');
CREATE TABLE bad (n int) WITH (storage_engine = 'nonesuch');
CREATE TABLE bad (n int) WITH (storage_engine = 'btree');

-- Logical decoding reads a user catalog as it does a system catalog.
CREATE TABLE bad (n int) WITH (user_catalog_table = true);
ALTER TABLE set_zheap SET (user_catalog_table = true);
ALTER TABLE set_heap SET (user_catalog_table = true);
ALTER TABLE set_heap SET ACCESS METHOD zheap;
SELECT * FROM engines;

-- Both engines in one transaction
BEGIN;
INSERT INTO set_heap VALUES (1);
INSERT INTO set_zheap VALUES (1);
SAVEPOINT s;
UPDATE set_heap SET n = 2;
UPDATE set_zheap SET n = 2;
ROLLBACK TO s;
COMMIT;
SELECT * FROM set_heap JOIN set_zheap USING (n);

-- A default for the database
ALTER DATABASE :"DBNAME" SET storage_engine = third;
\connect
SHOW default_table_access_method;
ALTER DATABASE :"DBNAME" RESET storage_engine;
\connect
SHOW default_table_access_method;

SET client_min_messages = warning;
DROP SCHEMA choice CASCADE;
DROP ACCESS METHOD third;
