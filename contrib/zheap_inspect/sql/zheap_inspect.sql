CREATE EXTENSION zheap_inspect;

-- The horizon rises in the background, so slots and undo are examined inside
-- the transaction that made them.
CREATE VIEW own_undo AS
  SELECT * FROM undo_records() WHERE xid = pg_current_xact_id();

--
-- Each kind of change
--
CREATE TABLE t (id int PRIMARY KEY, note text) USING zheap WITH (autovacuum_enabled = off);
CREATE INDEX ON t USING hash (id);	-- so that a row can move
BEGIN;
INSERT INTO t VALUES (1, 'one'), (2, NULL), (3, 'three'), (4, 'four');
UPDATE t SET note = 'o' WHERE id = 1;
DELETE FROM t WHERE id = 3;
UPDATE t SET id = 5 WHERE id = 4;
SELECT FROM t WHERE id = 2 FOR SHARE;
SAVEPOINT s;
INSERT INTO t VALUES (6, 'six');
ROLLBACK TO s;

SELECT lp, lp_state, lp_len, row_len, writer, writer_slot, deleted, locker_slot, lock_mode,
       natts, flags
  FROM zheap_page_items('t', 0);
SELECT lp_off + lp_len = current_setting('block_size')::int - 112 AS at_the_end,
       length(data), position('o' IN data)
  FROM zheap_page_items('t', 0) WHERE lp = 1;
SELECT slot, kind, xid = pg_current_xact_id() AS own, data_block, tpd_block
  FROM zheap_page_slots('t', 0);
SELECT rmgr, pg_filenode_relation(reltablespace, relfilenode) AS rel, blkno, type, flags, lp,
       change, cid, previous_writer = xid AS was_own
  FROM own_undo ORDER BY address;

-- The slot's chain leaves out the insert that was rolled back.
WITH RECURSIVE chain AS (
  SELECT u.* FROM zheap_page_slots('t', 0) s JOIN own_undo u ON u.address = s.undo
  UNION ALL
  SELECT u.* FROM chain c JOIN own_undo u ON u.address = c.previous)
SELECT array_agg(change ORDER BY change DESC) FROM chain;
SELECT length(body) > 10 AS with_the_row FROM own_undo WHERE type = 'delete';
COMMIT;

--
-- Frozen rows, and an unused line pointer
--
BEGIN;
CREATE TABLE frozen (note text) USING zheap;
COPY frozen FROM stdin (FREEZE);
ice
\.
SELECT lp, writer, writer_slot FROM zheap_page_items('frozen', 0);
SAVEPOINT s;
INSERT INTO frozen VALUES ('water');
ROLLBACK TO s;
INSERT INTO frozen VALUES ('steam');
SELECT type, flags FROM own_undo;
COMMIT;
VACUUM frozen;
SELECT lp, lp_state FROM zheap_page_items('frozen', 0);

--
-- Lock slots, which overflow into a TPD page
--
CREATE TABLE crowded (id int) USING zheap WITH (autovacuum_enabled = off);
BEGIN;
INSERT INTO crowded SELECT generate_series(1, 5);
SELECT FROM crowded WHERE id = 5 FOR KEY SHARE;
SAVEPOINT s;
SELECT FROM crowded WHERE id = 1 FOR KEY SHARE;
SAVEPOINT s;
SELECT FROM crowded WHERE id = 2 FOR SHARE;
SAVEPOINT s;
SELECT FROM crowded WHERE id = 3 FOR NO KEY UPDATE;
SAVEPOINT s;
SELECT FROM crowded WHERE id >= 4 FOR UPDATE;

SELECT lp, locker_slot, lock_mode FROM zheap_page_items('crowded', 0);
SELECT slot, kind, undo IS NOT NULL AS has_undo, multixact IS NOT NULL AS has_multixact,
       data_block, tpd_block
  FROM zheap_page_slots('crowded', 0) WHERE kind <> 'empty';
SELECT min(slot), max(slot), data_block, tpd_block
  FROM zheap_page_slots('crowded', 1) GROUP BY data_block, tpd_block;
SELECT count(*) FROM zheap_page_items('crowded', 1);
COMMIT;

--
-- A page of zeroes, as a crash can leave at the end of a table
--
CREATE TABLE blank (id int) USING zheap WITH (autovacuum_enabled = off);
SELECT lo_from_bytea(0, decode(repeat('00', current_setting('block_size')::int), 'hex')) AS zeroes \gset
SELECT lo_export(:zeroes, pg_relation_filepath('blank')), lo_unlink(:zeroes);
SELECT count(*) FROM zheap_page_items('blank', 0);
SELECT count(*) FROM zheap_page_slots('blank', 0);

--
-- Segments, and the link from one to the next
--
CREATE TABLE wide (note text STORAGE PLAIN) USING zheap;
BEGIN;
INSERT INTO wide VALUES (repeat('a', 900));
DO $$ BEGIN
  FOR i IN 1..1200 LOOP
    UPDATE wide SET note = repeat((i % 10)::text, 900);
  END LOOP;
END $$;
SELECT logged, open, path ~ '^base/9/\d+$' AS path_ok, (pg_stat_file(path)).size
  FROM undo_segments() WHERE segment IN (SELECT segment FROM own_undo)
  ORDER BY segment DESC LIMIT 2;
SELECT DISTINCT link.rmgr, link.flags, link.relfilenode, target.segment < link.segment AS earlier
  FROM own_undo link JOIN own_undo target ON target.address = link.previous
  WHERE link.type = 'link';
SELECT max(segment) AS last FROM own_undo \gset
SELECT count(*) = (SELECT count(*) FROM undo_records() WHERE segment = :last) AS same
  FROM undo_records(:last);
COMMIT;
SELECT count(*) FROM undo_records(-1);

--
-- Unlogged undo: a temporary table, and the row of a trigger event
--
CREATE TEMPORARY TABLE scratch (id int) USING zheap;
CREATE FUNCTION do_nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER after_insert AFTER INSERT ON scratch FOR EACH ROW EXECUTE FUNCTION do_nothing();
BEGIN;
INSERT INTO scratch VALUES (1);
SELECT type, flags, lp, change, logged
  FROM own_undo JOIN undo_segments() USING (segment) WHERE type <> 'link' ORDER BY address;
SELECT lp, writer FROM zheap_page_items('scratch', 0);
COMMIT;

--
-- Errors
--
CREATE TABLE on_heap (id int) USING heap;
CREATE TABLE parted (id int) PARTITION BY RANGE (id) USING zheap;
SELECT * FROM zheap_page_items('on_heap', 0);
\echo :SQLSTATE
SELECT * FROM zheap_page_slots('t_pkey', 0);
SELECT * FROM zheap_page_items('own_undo', 0);
SELECT * FROM zheap_page_items('parted', 0);
\echo :SQLSTATE
SELECT * FROM zheap_page_items(0, 0);
\echo :SQLSTATE
SELECT * FROM zheap_page_items('t', 1);
\echo :SQLSTATE
SELECT * FROM zheap_page_slots('crowded', -1);
SELECT * FROM zheap_page_slots('t', 4294967296);
SELECT count(*) FROM zheap_page_items('t', NULL);

--
-- Privileges
--
CREATE ROLE regress_zheap_inspector;
SET ROLE regress_zheap_inspector;
SELECT count(*) FROM zheap_page_items('frozen', 0);
SELECT count(*) FROM zheap_page_slots('frozen', 0);
SELECT count(*) FROM undo_segments();
SELECT count(*) FROM undo_records();
RESET ROLE;
GRANT EXECUTE ON FUNCTION zheap_page_items TO regress_zheap_inspector;
SET ROLE regress_zheap_inspector;
SELECT count(*) FROM zheap_page_items('frozen', 0);
RESET ROLE;
DROP OWNED BY regress_zheap_inspector;
DROP ROLE regress_zheap_inspector;
