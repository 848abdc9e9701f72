-- The rows of an INSERT are stored together, but nobody can tell.
CREATE TABLE plain (n int, seen bigint);
CREATE FUNCTION count_rows() RETURNS bigint LANGUAGE plpgsql AS
  $$ BEGIN RETURN (SELECT count(*) FROM plain); END $$;

-- A volatile function sees the earlier rows, even if it is first called late.
INSERT INTO plain SELECT g, CASE WHEN g % 4 = 0 THEN count_rows() END FROM generate_series(1, 9) g;
SELECT * FROM plain ORDER BY n;
TRUNCATE plain;

-- Its subtransactions neither take them along nor keep their own.
CREATE FUNCTION fail_inside(n int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  IF n % 3 > 0 THEN
    RETURN 0;
  END IF;
  BEGIN
    INSERT INTO plain SELECT -g, 1 / (5 - g) FROM generate_series(1, 5) g;
  EXCEPTION WHEN division_by_zero THEN
    RETURN -1;
  END;
END $$;
INSERT INTO plain SELECT g, fail_inside(g) FROM generate_series(1, 7) g;
SELECT * FROM plain ORDER BY n;
TRUNCATE plain;

-- Rows that an error interrupts do not turn up later.
INSERT INTO plain SELECT g, 1 / (5 - g) FROM generate_series(1, 5) g;
BEGIN;
SAVEPOINT s;
INSERT INTO plain SELECT g, 1 / (5 - g) FROM generate_series(1, 5) g;
ROLLBACK TO s;
INSERT INTO plain VALUES (1), (2), (3);
COMMIT;
SELECT * FROM plain ORDER BY n;

-- Several inserts in one query, and one that reads its own table
CREATE TABLE other (n int, body text);
WITH source AS (INSERT INTO other SELECT g, repeat(md5(g::text), g % 3 * 4000) FROM generate_series(1, 30) g RETURNING n),
     more AS (INSERT INTO other SELECT n, 'more' FROM source),
     unread AS (INSERT INTO plain SELECT n + 100 FROM plain)
INSERT INTO plain SELECT n FROM source;
SELECT count(*), sum(n) FROM plain;
SELECT count(*), sum(n), sum(length(body)) FROM other;

-- More rows than one batch holds, in order
CREATE TABLE many AS SELECT g, repeat('x', g % 50) FROM generate_series(1, 20000) g;
SELECT count(*), count(*) FILTER (WHERE g <> position) AS misplaced
  FROM (SELECT g, row_number() OVER () AS position FROM many);

DROP FUNCTION count_rows, fail_inside;
DROP TABLE plain, other, many;
