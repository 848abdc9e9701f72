--
-- Where rows lie.  These are physical facts, so heap gives other answers.
--
CREATE TABLE shelf (id int PRIMARY KEY, n int, body text) WITH (autovacuum_enabled = off);
INSERT INTO shelf SELECT g, 0, repeat('a', 100) FROM generate_series(1, 500) g;
CREATE TABLE was AS SELECT id, ctid AS place, pg_relation_size('shelf') AS size FROM shelf;
CREATE VIEW changes AS
  SELECT count(*) FILTER (WHERE s.ctid <> place) AS moved,
         bool_or(pg_relation_size('shelf') > size) AS grew
  FROM shelf s JOIN was USING (id);

-- on full pages, and repeatedly in one transaction
BEGIN;
UPDATE shelf SET n = n + 1;
UPDATE shelf SET n = n + 1, body = repeat('b', 100);
UPDATE shelf SET id = id;
COMMIT;
SELECT * FROM changes;

-- They leave nothing for autovacuum.
SELECT pg_stat_force_next_flush();
SELECT n_tup_upd, n_dead_tup FROM pg_stat_user_tables WHERE relname = 'shelf';

-- A row grows into the space that its neighbours gave up.
UPDATE shelf SET body = '' WHERE id BETWEEN 2 AND 8;
DELETE FROM shelf WHERE id BETWEEN 9 AND 12;
UPDATE shelf SET body = repeat('c', 1000) WHERE id = 1;
SELECT * FROM changes;

-- with triggers, foreign keys and a summarizing index
CREATE TABLE label (shelf_id int REFERENCES shelf);
INSERT INTO label VALUES (1);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER early BEFORE UPDATE ON shelf FOR EACH ROW EXECUTE FUNCTION pass();
CREATE TRIGGER late AFTER UPDATE ON shelf FOR EACH ROW EXECUTE FUNCTION pass();
CREATE INDEX ON shelf USING brin (n);
UPDATE shelf SET n = 7;
SELECT * FROM changes;
UPDATE label SET shelf_id = 2 RETURNING old.ctid = new.ctid AS in_place;

-- A row moves when its page has no room.
UPDATE shelf SET body = repeat('d', 1500) WHERE id = 200 RETURNING old.ctid = new.ctid AS in_place;

-- fillfactor keeps room for that.
CREATE TABLE roomy (id int, body text) WITH (fillfactor = 50);
INSERT INTO roomy SELECT g, repeat('a', 100) FROM generate_series(1, 500) g;
WITH grown AS (UPDATE roomy SET body = repeat('b', 180) RETURNING old.ctid = new.ctid AS in_place)
SELECT bool_and(in_place) AS in_place FROM grown;

-- Small rows are packed beyond heap's limit, and none needs freezing.
CREATE TABLE dense (n smallint);
INSERT INTO dense SELECT generate_series(1, 2000);
SELECT count(*) > 291 AS beyond FROM dense WHERE ctid < '(1,0)';
ALTER TABLE dense ALTER n TYPE int;
CREATE MATERIALIZED VIEW dense_copy AS TABLE dense;
REFRESH MATERIALIZED VIEW dense_copy;
VACUUM FULL roomy;
SELECT relname, relfrozenxid, relminmxid FROM pg_class
  WHERE relname IN ('shelf', 'roomy', 'dense', 'dense_copy') ORDER BY 1;

-- An index scan that reorders its rows by distance keeps their TIDs.
CREATE INDEX ON dense USING gist (circle(point(n, n), 1));
SET enable_seqscan = off;
SELECT n, (SELECT n FROM dense WHERE ctid = d.ctid) AS by_ctid FROM dense d
  ORDER BY circle(point(n, n), 1) <-> point(495.2, 495.2) LIMIT 3;
ALTER TABLE dense SET ACCESS METHOD heap;
SELECT n, (SELECT n FROM dense WHERE ctid = d.ctid) AS by_ctid FROM dense d
  ORDER BY circle(point(n, n), 1) <-> point(495.2, 495.2) LIMIT 3 FOR UPDATE;

SET client_min_messages = warning;
DROP TABLE shelf, was, label, roomy, dense CASCADE;
DROP FUNCTION pass();
