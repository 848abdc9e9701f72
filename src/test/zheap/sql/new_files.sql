--
-- Rows and indexes in files that the transaction itself has created
--
\set VERBOSITY sqlstate
CREATE SCHEMA new_files;
SET search_path = new_files;

-- An update supersedes the deferred check of a frozen insert, and needs its own.
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED, n int);
BEGIN;
TRUNCATE child;
COPY child FROM stdin FREEZE;
42	0
\.
UPDATE child SET n = 1;
COMMIT;
SELECT count(*) FROM child;

-- A new index is not computed for a version that has been replaced.
BEGIN;
CREATE TABLE divisor (n int);
INSERT INTO divisor VALUES (0);
UPDATE divisor SET n = 1;
CREATE INDEX ON divisor USING brin ((1 / n));
CREATE INDEX ON divisor ((1 / n));
COMMIT;

-- Every row that heap can hold fits, compressible or not.
CREATE TABLE widest (id int, filling text);
ALTER TABLE widest ALTER filling SET STORAGE PLAIN;
INSERT INTO widest VALUES (1, repeat('x', 8126));
INSERT INTO widest
  SELECT 2, left(string_agg(md5(g::text), '' ORDER BY g), 8126) FROM generate_series(1, 300) g;
UPDATE widest SET id = id + 2;
VACUUM FULL widest;
SELECT id, length(filling), md5(filling) FROM widest ORDER BY id;
INSERT INTO widest VALUES (5, repeat('x', 8200));

SET client_min_messages = warning;
DROP SCHEMA new_files CASCADE;
