--
-- Triggers and foreign keys get the row versions of their own event
--
CREATE TABLE tank (id int PRIMARY KEY, litres int);
CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE NOTICE '% %: % -> %', TG_NAME, TG_OP, OLD, NEW;
  RETURN NULL;
END $$;
CREATE FUNCTION report_set() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE NOTICE 'total: % -> %', (SELECT sum(litres) FROM was), (SELECT sum(litres) FROM became);
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT OR UPDATE OR DELETE ON tank
  INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION report();
CREATE TRIGGER fell AFTER UPDATE ON tank FOR EACH ROW
  WHEN (NEW.litres < OLD.litres) EXECUTE FUNCTION report();
CREATE TRIGGER total AFTER UPDATE ON tank REFERENCING OLD TABLE was NEW TABLE became
  EXECUTE FUNCTION report_set();

BEGIN;
INSERT INTO tank VALUES (1, 10);
UPDATE tank SET litres = 30;
SAVEPOINT s;
UPDATE tank SET litres = 99;
ROLLBACK TO s;
UPDATE tank SET litres = 20;
UPDATE tank SET id = 2;
UPDATE tank SET litres = NULL;
DELETE FROM tank;
INSERT INTO tank VALUES (1, 5);
COMMIT;

-- A trigger changes the row again before the event's next trigger runs.
DROP TRIGGER total ON tank;
CREATE FUNCTION drain() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  UPDATE tank SET litres = litres - 1 WHERE litres > 0;
  RETURN NEW;
END $$;
CREATE TRIGGER drain AFTER UPDATE ON tank FOR EACH ROW EXECUTE FUNCTION drain();
UPDATE tank SET litres = 2 RETURNING old.litres, new.litres;
TABLE tank;
DROP TRIGGER drain ON tank;

-- A BEFORE trigger may not change the row that the statement is about to.
UPDATE tank SET litres = 1;
CREATE TRIGGER drain BEFORE DELETE ON tank FOR EACH ROW EXECUTE FUNCTION drain();
CREATE OR REPLACE FUNCTION drain() RETURNS trigger LANGUAGE plpgsql AS
  'BEGIN UPDATE tank SET litres = 0; RETURN OLD; END';
\set VERBOSITY terse
DELETE FROM tank;
DROP TRIGGER drain ON tank;
DROP TRIGGER deferred ON tank;

-- The referencing column has no index, so its updates are in place.
CREATE TABLE valve (tank_id int REFERENCES tank DEFERRABLE, turns int);
INSERT INTO valve VALUES (1, 0);
UPDATE valve SET tank_id = 9;

-- A violation that is corrected in time passes.
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
UPDATE valve SET tank_id = 9;
UPDATE valve SET tank_id = 1;
COMMIT;

-- One that a later update merely supersedes does not.
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
SAVEPOINT s;
INSERT INTO valve VALUES (9, 0);
RELEASE s;
UPDATE valve SET turns = 1;
COMMIT;

-- Nor does one whose correction is rolled back.
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
UPDATE valve SET tank_id = 9;
SAVEPOINT s;
UPDATE valve SET tank_id = 1;
ROLLBACK TO s;
COMMIT;
TABLE valve;

-- Deferred uniqueness and exclusion are checked on the row's last version.
CREATE TABLE berth (code int UNIQUE INITIALLY DEFERRED, span int4range, n int,
  EXCLUDE USING gist (span WITH &&) INITIALLY DEFERRED);
INSERT INTO berth VALUES (1, '[0,5)', 0);
BEGIN;
INSERT INTO berth VALUES (1, '[5,9)', 0);
UPDATE berth SET n = 1;
COMMIT;
BEGIN;
INSERT INTO berth VALUES (2, '[4,9)', 0);
UPDATE berth SET n = 1;
COMMIT;
BEGIN;
INSERT INTO berth VALUES (1, '[4,9)', 7);
UPDATE berth SET n = n + 1;
UPDATE berth SET code = 2, span = '[5,9)' WHERE n = 8;
COMMIT;
SELECT * FROM berth ORDER BY code;

-- A key that moves to another partition, and whose row changes again
CREATE TABLE zone (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
CREATE TABLE zone_low PARTITION OF zone FOR VALUES FROM (0) TO (10);
CREATE TABLE zone_high PARTITION OF zone FOR VALUES FROM (10) TO (20);
CREATE TABLE visit (zone_id int REFERENCES zone ON UPDATE CASCADE);
CREATE CONSTRAINT TRIGGER deferred AFTER INSERT OR UPDATE OR DELETE ON zone
  INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION report();
BEGIN;
INSERT INTO zone VALUES (1, 0);
INSERT INTO visit VALUES (1);
UPDATE zone SET id = 11;
UPDATE zone SET n = 1;
COMMIT;
TABLE visit;

DROP TABLE tank, valve, berth, zone, visit;
DROP FUNCTION report, report_set, drain;
