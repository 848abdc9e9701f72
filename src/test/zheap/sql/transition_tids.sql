-- Like pg_ivm, these triggers rebuild a table's earlier state from the old
-- transition table and the rows whose ctid the statement's snapshot can fetch.
CREATE SCHEMA transition_tids;
SET search_path = transition_tids;
CREATE FUNCTION plain_before_statement() RETURNS trigger LANGUAGE c AS 'plain_am';
CREATE FUNCTION plain_after_statement() RETURNS trigger LANGUAGE c AS 'plain_am';
CREATE FUNCTION plain_was_there(oid, tid) RETURNS bool LANGUAGE c STRICT AS 'plain_am';
CREATE PROCEDURE watch(name text) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('CREATE TRIGGER early BEFORE UPDATE ON %I EXECUTE FUNCTION plain_before_statement()', name);
  EXECUTE format('CREATE TRIGGER late AFTER UPDATE ON %I REFERENCING OLD TABLE AS gone
                  EXECUTE FUNCTION plain_after_statement(%L)', name,
                 format('SELECT ''the total was '' || sum(n) FROM
                         (SELECT n FROM %I WHERE plain_was_there(tableoid, ctid) UNION ALL SELECT n FROM gone)', name));
END $$;

CREATE TABLE owner (id int PRIMARY KEY);
CREATE TABLE single (id int PRIMARY KEY, n int, owner int REFERENCES owner ON UPDATE CASCADE);
INSERT INTO owner VALUES (1);
INSERT INTO single VALUES (1, 1, 1), (2, 10, NULL);
CALL watch('single');
UPDATE single SET n = 2 WHERE id = 1;
INSERT INTO single VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
MERGE INTO single USING (VALUES (1, 4)) v (id, n) ON single.id = v.id WHEN MATCHED THEN UPDATE SET n = v.n;
WITH changed AS (UPDATE single SET n = 5 WHERE id = 1) SELECT;
UPDATE owner SET id = 2;

-- A parent's triggers get the rows of its children, including later ones.
CREATE TABLE split (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
CALL watch('split');
CREATE TABLE split_low PARTITION OF split FOR VALUES FROM (0) TO (10) PARTITION BY LIST (id);
CREATE TABLE split_one PARTITION OF split_low DEFAULT;
CREATE TABLE split_high PARTITION OF split DEFAULT;
INSERT INTO split VALUES (1, 1), (11, 10);
UPDATE split SET n = n + 1;
INSERT INTO split VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET n = excluded.n;

CREATE TABLE elder (id int, n int);
CREATE TABLE heir () INHERITS (elder);
INSERT INTO elder VALUES (1, 1);
INSERT INTO heir VALUES (2, 10);
CALL watch('elder');
UPDATE elder SET n = n + 1;

-- Only those updates move their rows.  (On heap these counts are zero.)
CREATE TABLE ordinary (id int, n int);
INSERT INTO ordinary VALUES (1, 1);
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER late AFTER UPDATE ON ordinary REFERENCING OLD TABLE AS gone EXECUTE FUNCTION nothing();
CREATE TRIGGER early BEFORE UPDATE ON ordinary FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
UPDATE ordinary SET n = 2;
UPDATE split_high SET n = 0;
ALTER TABLE elder DISABLE TRIGGER ALL;
UPDATE elder SET n = 0;
SELECT pg_stat_force_next_flush();
SELECT relname, n_tup_in_place, n_tup_moved_other FROM pg_stat_table_updates
WHERE schemaname = 'transition_tids' AND relname <> 'owner' ORDER BY relname;

SET client_min_messages = warning;
DROP SCHEMA transition_tids CASCADE;
