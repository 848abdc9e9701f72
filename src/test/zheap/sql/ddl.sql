--
-- Rewrites and other DDL on a table with open changes
--
CREATE TABLE herd (id int PRIMARY KEY, n int);
INSERT INTO herd SELECT g, 1 FROM generate_series(1, 1000) g;
PREPARE tally AS SELECT count(*), sum(n), (SELECT n FROM herd WHERE id = 2) AS second FROM herd;

-- Each command runs amid changes, some rolled back, and is itself rolled back.
CREATE FUNCTION amid_changes(command text, OUT during text, OUT afterwards text)
LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    UPDATE herd SET n = 2 WHERE id % 2 = 0;
    DELETE FROM herd WHERE id > 900;
    BEGIN
      UPDATE herd SET n = 100 WHERE id % 2 = 1;
      RAISE division_by_zero;
    EXCEPTION WHEN division_by_zero THEN NULL;
    END;
    EXECUTE command;
    UPDATE herd SET n = n + 1 WHERE id <= 10;
    SELECT count(*) || ' ' || sum(n) INTO during FROM herd;
    RAISE division_by_zero;
  EXCEPTION WHEN division_by_zero THEN NULL;
  END;
  SELECT count(*) || ' ' || sum(n) INTO afterwards FROM herd;
END $$;
SELECT command, (amid_changes(command)).* FROM (VALUES
  ('CLUSTER herd USING herd_pkey'),
  ('REINDEX TABLE herd'),
  ('CREATE UNIQUE INDEX ON herd ((id * 1000 + n))'),
  ('ALTER TABLE herd ADD CHECK (n < 100)'),
  ('ALTER TABLE herd ADD r float8 DEFAULT random()'),
  ('ALTER TABLE herd ALTER id TYPE bigint'),
  ('ALTER TABLE herd SET UNLOGGED'),
  ('ALTER TABLE herd SET ACCESS METHOD heap'),
  ('TRUNCATE herd; INSERT INTO herd VALUES (1, 1)')) v (command);

-- Versions that one has replaced oneself are no duplicates.
BEGIN;
UPDATE herd SET n = id;
CREATE UNIQUE INDEX herd_n ON herd (n);
ROLLBACK;

-- to heap and back, logged and not
ALTER TABLE herd SET ACCESS METHOD heap;
UPDATE herd SET n = n + 1;
ALTER TABLE herd SET ACCESS METHOD DEFAULT, SET UNLOGGED;
UPDATE herd SET n = n + 1;
ALTER TABLE herd SET LOGGED;
REINDEX TABLE CONCURRENTLY herd;
EXECUTE tally;

-- A concurrent refresh finds its rows by ctid.
CREATE MATERIALIZED VIEW census AS SELECT id % 3 AS pen, sum(n) FROM herd GROUP BY 1;
CREATE UNIQUE INDEX ON census (pen);
DELETE FROM herd WHERE id % 3 = 0 OR id = 1;
REFRESH MATERIALIZED VIEW CONCURRENTLY census;
SELECT * FROM census ORDER BY pen;

-- Rows move between partitions of different engines and column orders.
CREATE TABLE pasture (id int, name text) PARTITION BY RANGE (id);
CREATE TABLE near PARTITION OF pasture FOR VALUES FROM (0) TO (10) USING heap;
CREATE TABLE far (name text, id int);
ALTER TABLE pasture ATTACH PARTITION far FOR VALUES FROM (10) TO (20);
COPY pasture FROM stdin;
1	clover
18	thistle
\.
WITH moved AS (UPDATE pasture SET id = 19 - id
  RETURNING name, old.tableoid::regclass AS source, new.tableoid::regclass AS target)
SELECT * FROM moved ORDER BY name;
SELECT tableoid::regclass, * FROM pasture ORDER BY id;

DROP MATERIALIZED VIEW census;
DROP TABLE herd, pasture;
DROP FUNCTION amid_changes;
