--
-- What statements and cursors see of their own transaction's changes
--
\set VERBOSITY terse
CREATE TABLE bin (id int PRIMARY KEY, n int);
INSERT INTO bin SELECT g, g * 10 FROM generate_series(1, 4) g;
CREATE VIEW bins AS SELECT string_agg(id || '=' || n, ' ' ORDER BY id) AS bins FROM bin;

-- One statement changes a row once, however often it meets it.
UPDATE bin SET n = n + 1 FROM generate_series(1, 3);
WITH first AS (UPDATE bin SET n = n + 1 WHERE id = 1 RETURNING old.n AS was, new.n AS became)
SELECT was, became, (SELECT n FROM bin WHERE id = 1) AS seen FROM first;
MERGE INTO bin USING (VALUES (1), (1)) v (k) ON id = k WHEN MATCHED THEN UPDATE SET n = 0;
UPDATE bin SET n = (SELECT sum(n) FROM bin b WHERE b.id <= bin.id);
TABLE bins;

-- Nor may an upsert touch a row twice, though two statements may.
INSERT INTO bin VALUES (5, 0), (5, 1) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
INSERT INTO bin VALUES (1, 0), (1, 1) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
BEGIN;
INSERT INTO bin VALUES (5, 1), (5, 2) ON CONFLICT DO NOTHING;
INSERT INTO bin VALUES (5, 3) ON CONFLICT (id) DO UPDATE SET n = bin.n + excluded.n
  RETURNING old.n, new.n;
INSERT INTO bin VALUES (5, 4) ON CONFLICT (id) DO UPDATE SET n = bin.n + excluded.n
  RETURNING old.n, new.n;
DELETE FROM bin WHERE id = 5 RETURNING *;
COMMIT;

-- The outer statement goes on after the later commands of a function.
CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS
  'UPDATE bin SET n = n + 1 WHERE id = 4; SELECT sum(n)::int FROM bin';
SET enable_seqscan = off;
SET enable_bitmapscan = off;
BEGIN;
DECLARE earlier CURSOR FOR SELECT * FROM bin ORDER BY id;
UPDATE bin SET n = bump() WHERE id < 4 RETURNING *;
FETCH ALL earlier;
ROLLBACK;

-- Each cursor keeps the versions of its own moment.
BEGIN;
DECLARE c0 SCROLL CURSOR FOR SELECT * FROM bin ORDER BY id;
FETCH c0;
UPDATE bin SET n = 1;
DECLARE c1 CURSOR WITH HOLD FOR SELECT * FROM bin ORDER BY id;
UPDATE bin SET n = 2;
DELETE FROM bin WHERE id = 2;
UPDATE bin SET id = 6 WHERE id = 3;
DECLARE c2 CURSOR FOR SELECT * FROM bin ORDER BY id;
SAVEPOINT s;
UPDATE bin SET n = 3;
FETCH c2;
ROLLBACK TO s;
FETCH ALL c2;
FETCH ALL c0;
FETCH BACKWARD ALL c0;
COMMIT;
FETCH ALL c1;
CLOSE c1;
RESET enable_seqscan;
RESET enable_bitmapscan;

-- WHERE CURRENT OF follows its row through updates and moves.
BEGIN;
DECLARE c CURSOR FOR SELECT * FROM bin ORDER BY id FOR UPDATE;
FETCH c;
UPDATE bin SET n = n + 1 WHERE CURRENT OF c RETURNING *;
UPDATE bin SET id = 7 WHERE CURRENT OF c RETURNING *;
UPDATE bin SET n = n + 1 WHERE CURRENT OF c RETURNING *;
FETCH c;
SAVEPOINT s;
UPDATE bin SET id = 8 WHERE CURRENT OF c;
ROLLBACK TO s;
DELETE FROM bin WHERE CURRENT OF c RETURNING *;
UPDATE bin SET n = 0 WHERE CURRENT OF c RETURNING *;
COMMIT;
DO $$
DECLARE every CURSOR FOR SELECT * FROM bin;
BEGIN
  FOR r IN every LOOP
    UPDATE bin SET id = id * 10 WHERE CURRENT OF every;
  END LOOP;
END $$;
TABLE bins;

-- Parallel workers see what the leader does.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET parallel_leader_participation = off;
CREATE TABLE field WITH (parallel_workers = 2) AS SELECT g AS id, 0 AS n FROM generate_series(1, 5000) g;
PREPARE tally AS SELECT count(*), sum(n) FROM field;
EXPLAIN (COSTS OFF) EXECUTE tally;
BEGIN;
UPDATE field SET n = 1;
DECLARE c CURSOR FOR SELECT sum(n) FROM field;
DELETE FROM field WHERE id % 5 = 0;
SAVEPOINT s;
UPDATE field SET n = 2;
INSERT INTO field VALUES (0, 1000);
EXECUTE tally;
-- A worker's error is no reason for it to roll anything back.
SAVEPOINT t;
SELECT sum(1 / id) FROM field;
ROLLBACK TO t;
EXECUTE tally;
ROLLBACK TO s;
FETCH c;
CLOSE c;
CREATE UNIQUE INDEX ON field (id);
EXECUTE tally;
COMMIT;

DROP VIEW bins;
DROP TABLE bin, field;
DROP FUNCTION bump;
