-- A ctid that a transaction has read stops matching once it updates that row.
CREATE SCHEMA stale_ctid;
SET search_path = stale_ctid;
CREATE TABLE stock (id int PRIMARY KEY, n int) PARTITION BY LIST (id);
CREATE TABLE bin PARTITION OF stock DEFAULT;
INSERT INTO stock VALUES (1, 10), (2, 20), (3, 30);

-- The ctid comes from an earlier transaction.
SELECT ctid AS place FROM bin WHERE id = 1 \gset
BEGIN;
UPDATE bin SET n = n + 1 WHERE ctid = :'place' RETURNING n, ctid = :'place' AS same;
UPDATE bin SET n = n + 1 WHERE ctid = :'place' RETURNING n;
DELETE FROM bin WHERE ctid = :'place' RETURNING n;
COMMIT;

-- The update finds the row by its key, and through another table than the ctid did.
BEGIN;
SAVEPOINT s;
SELECT ctid AS place FROM stock WHERE id = 2 \gset
ROLLBACK TO s;
UPDATE bin SET n = n + 1 WHERE id = 2;
SELECT n FROM stock WHERE ctid = :'place';
SELECT ctid AS place FROM bin WHERE id = 2 \gset
UPDATE stock SET n = n + 1 WHERE ctid = :'place' RETURNING n;
COMMIT;

BEGIN;
INSERT INTO stock VALUES (4, 40) RETURNING ctid AS place \gset
INSERT INTO stock VALUES (4, 0) ON CONFLICT (id) DO UPDATE SET n = 41;
DELETE FROM stock WHERE ctid = :'place' RETURNING n;
COMMIT;

-- Joins on ctid, of each kind
CREATE TABLE chosen (place tid);
CREATE FUNCTION twice() RETURNS SETOF int LANGUAGE sql AS $$
  DELETE FROM chosen;
  INSERT INTO chosen SELECT ctid FROM bin WHERE id = 3;
  UPDATE bin SET n = n + 1 FROM chosen WHERE bin.ctid = place;
  UPDATE bin SET n = n + 1 FROM chosen WHERE bin.ctid = place;
  SELECT n FROM bin WHERE id = 3 $$;
SELECT twice();
DO $$
DECLARE place tid;
BEGIN
  FOR place IN SELECT bin.ctid FROM bin, generate_series(1, 3) WHERE id = 3 LOOP
    UPDATE bin SET n = n + 1 WHERE ctid = place;
  END LOOP;
END $$;
SELECT * FROM stock ORDER BY id;

-- postgres_fdw names rows by ctid.  Here a remote trigger gets to one first.
CREATE EXTENSION postgres_fdw;
SELECT current_setting('port') AS port \gset
CREATE SERVER stale_ctid FOREIGN DATA WRAPPER postgres_fdw OPTIONS (port :'port', dbname :'DBNAME');
CREATE USER MAPPING FOR CURRENT_USER SERVER stale_ctid;
CREATE TABLE pair (id int, n int);
INSERT INTO pair VALUES (1, 0), (2, 0), (3, 0);
CREATE FUNCTION touch_next() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN UPDATE stale_ctid.pair SET n = 100 WHERE id = 2; RETURN NULL; END $$;
CREATE TRIGGER touch_next AFTER UPDATE OR DELETE ON pair FOR EACH ROW WHEN (OLD.id = 1)
  EXECUTE FUNCTION touch_next();
CREATE FOREIGN TABLE far (id int, n int) SERVER stale_ctid OPTIONS (table_name 'pair');
CREATE TABLE sale (id int);
INSERT INTO sale VALUES (1), (1), (2), (3), (3);
BEGIN;
WITH done AS (UPDATE far SET n = n + 1 FROM sale WHERE sale.id = far.id RETURNING far.*) SELECT * FROM done ORDER BY id;
ROLLBACK;
WITH done AS (DELETE FROM far USING sale WHERE sale.id = far.id RETURNING far.*) SELECT * FROM done ORDER BY id;
SELECT * FROM pair;

SET client_min_messages = warning;
DROP SCHEMA stale_ctid CASCADE;
