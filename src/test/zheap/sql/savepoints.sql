--
-- Rollback of transactions and subtransactions
--
CREATE TABLE jar (id int PRIMARY KEY, content text);
INSERT INTO jar VALUES (1, 'plum'), (2, 'fig'), (3, 'pear');
CREATE VIEW jars AS SELECT string_agg(id || '=' || content, ' ' ORDER BY id) AS jars FROM jar;

-- A released savepoint goes with its parent, though the parent wrote nothing.
BEGIN;
UPDATE jar SET content = 'kept' WHERE id = 1;
SAVEPOINT parent;
SAVEPOINT child;
UPDATE jar SET content = content || ' and a good deal more';
UPDATE jar SET id = 20 WHERE id = 2;
DELETE FROM jar WHERE id = 3;
INSERT INTO jar VALUES (3, 'second');
RELEASE child;
TABLE jars;
ROLLBACK TO parent;
TABLE jars;
DELETE FROM jar;
ROLLBACK TO parent;
UPDATE jar SET content = 'late' WHERE id = 3;
COMMIT;
TABLE jars;

-- An error in mid-statement, caught and not
UPDATE jar SET content = 6 / (3 - id);
DO $$
BEGIN
  FOR i IN 1 .. 200 LOOP
    BEGIN
      UPDATE jar SET content = i WHERE id = 2;
      INSERT INTO jar VALUES (CASE WHEN i = 77 THEN 4 ELSE 1 END, 'once');
    EXCEPTION WHEN unique_violation THEN NULL;
    END;
  END LOOP;
END $$;
TABLE jars;

-- Space that an open transaction gave up is there when it rolls back.
CREATE TABLE tight (id int, body text);
INSERT INTO tight SELECT g, repeat(chr(96 + g), 1000) FROM generate_series(1, 7) g;
BEGIN;
UPDATE tight SET body = '' WHERE id <= 3;
DELETE FROM tight WHERE id IN (4, 5);
SAVEPOINT s;
UPDATE tight SET body = repeat('z', 1900) WHERE id IN (1, 6, 7);
INSERT INTO tight SELECT g, repeat('y', 300) FROM generate_series(8, 30) g;
ROLLBACK TO s;
SELECT id, length(body) FROM tight ORDER BY id;
INSERT INTO tight SELECT g, repeat('y', 300) FROM generate_series(8, 30) g;
ROLLBACK;
SELECT count(*), bool_and(body = repeat(chr(96 + id), 1000)) AS restored FROM tight;

-- Every row of a page is locked in a savepoint of its own.
CREATE TABLE peg (id smallint);
INSERT INTO peg SELECT generate_series(1, 600);
BEGIN;
\set ECHO none
SELECT format('SAVEPOINT p%s', g),
       format('DO ''BEGIN PERFORM FROM peg WHERE id = %s FOR UPDATE; END''', g)
  FROM generate_series(1, 600) g \gexec
\set ECHO all
UPDATE peg SET id = -id;
ROLLBACK TO p300;
UPDATE peg SET id = id + 1000 WHERE id % 2 = 0;
COMMIT;
SELECT count(*), min(id), max(id), sum(id) FROM peg;

-- TRUNCATE empties the very file that earlier undo names.
BEGIN;
SAVEPOINT s;
TRUNCATE peg;
INSERT INTO peg SELECT generate_series(1, 2000);
TRUNCATE peg;
INSERT INTO peg VALUES (1), (2);
SAVEPOINT t;
DELETE FROM peg;
ROLLBACK TO t;
SELECT count(*) FROM peg;
ROLLBACK TO s;
SELECT count(*) FROM peg;
TRUNCATE peg;
COPY peg FROM stdin (FREEZE);
5
6
\.
SAVEPOINT t;
UPDATE peg SET id = 0;
COPY peg FROM stdin;
7
\.
ROLLBACK TO t;
COMMIT;
SELECT * FROM peg ORDER BY id;

-- Temporary tables, on more pages than there are local buffers
SET temp_buffers = 100;
CREATE TEMP TABLE slate AS SELECT g AS id, repeat('s', 1000) AS body FROM generate_series(1, 1500) g;
CREATE TEMP TABLE chalk (id int) ON COMMIT DELETE ROWS;
SET rollback_overflow_size = '64kB';
BEGIN;
UPDATE slate SET body = repeat('t', 1000);
INSERT INTO chalk SELECT id FROM slate;
ROLLBACK;
SELECT left(body, 1), count(*) FROM slate GROUP BY 1;
INSERT INTO chalk VALUES (1);
BEGIN;
INSERT INTO chalk VALUES (2);
SAVEPOINT s;
UPDATE chalk SET id = 3;
ROLLBACK TO s;
TABLE chalk;
COMMIT;

DROP VIEW jars;
DROP TABLE jar, tight, peg, slate, chalk;
