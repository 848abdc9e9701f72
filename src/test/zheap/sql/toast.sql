--
-- Compressed and out-of-line values through updates and rollbacks
--
CREATE FUNCTION static(seed int, bytes int) RETURNS text IMMUTABLE
  RETURN (SELECT string_agg(md5(seed || '/' || g), '' ORDER BY g) FROM generate_series(1, bytes / 32) g);
CREATE TABLE letter (id int PRIMARY KEY, n int DEFAULT 0, body text, postscript text);
CREATE VIEW letters AS
  SELECT id, n, length(body) AS body, length(postscript) AS postscript,
         pg_column_toast_chunk_id(body) IS NOT NULL AS external,
         left(md5(concat(body, postscript)), 8) AS hash
  FROM letter ORDER BY id;
INSERT INTO letter (id, body, postscript) VALUES
  (1, 'brief', NULL), (2, repeat('la', 5000), 'p.s.'),
  (3, static(3, 9600), static(4, 6400)), (4, NULL, static(5, 6400));
TABLE letters;

-- An update of another column keeps the stored value.
SELECT pg_column_toast_chunk_id(body) AS chunk FROM letter WHERE id = 3 \gset
UPDATE letter SET n = 1, postscript = postscript;
SELECT pg_column_toast_chunk_id(body) = :chunk AS same_value FROM letter WHERE id = 3;

-- Replaced values stay readable for a cursor, and come back on rollback.
BEGIN;
DECLARE earlier CURSOR FOR TABLE letters;
UPDATE letter SET body = postscript, postscript = body;
SAVEPOINT s;
UPDATE letter SET body = static(id, 16000), postscript = NULL;
DELETE FROM letter WHERE id = 3 RETURNING length(body);
ROLLBACK TO s;
TABLE letters;
FETCH ALL earlier;
ROLLBACK;
VACUUM letter;
TABLE letters;

-- upserts, moves and rewrites
INSERT INTO letter (id, body) VALUES (3, static(6, 6400)) ON CONFLICT DO NOTHING;
INSERT INTO letter (id, body) VALUES (3, static(7, 6400))
  ON CONFLICT (id) DO UPDATE SET body = excluded.body RETURNING length(old.body), length(new.body);
UPDATE letter SET id = id + 10;
VACUUM FULL letter;
TABLE letters;

-- No chunk outlives its row.
SELECT reltoastrelid::regclass AS chunks FROM pg_class WHERE relname = 'letter' \gset
UPDATE letter SET body = 'short' WHERE id = 13;
SELECT count(DISTINCT chunk_id) FROM :chunks;
DELETE FROM letter;
SELECT count(*) FROM :chunks;

DROP VIEW letters;
DROP TABLE letter;
DROP FUNCTION static;

-- Slices begin and end anywhere, whatever the chunks' sizes are.
CREATE TABLE sliced (id int, body text STORAGE EXTERNAL);
CREATE FUNCTION sliced_body(id int) RETURNS text LANGUAGE sql
  RETURN (SELECT string_agg(md5(id || ':' || g), '') FROM generate_series(1, 70 + id * 37) g);
INSERT INTO sliced SELECT g, sliced_body(g) FROM generate_series(1, 8) g;
WITH whole AS MATERIALIZED (SELECT id, sliced_body(id) AS text FROM sliced)
SELECT count(*), count(*) FILTER (WHERE substr(body, start, len) <> substr(text, start, len)) AS wrong
  FROM sliced JOIN whole USING (id), generate_series(1, 12000, 83) start, unnest('{0, 1, 1993, 5000}'::int[]) len;

-- A variable keeps a value whose insert was rolled back, though its page fills.
CREATE FUNCTION dry_run() RETURNS bool LANGUAGE plpgsql AS $$
DECLARE
  kept text;
BEGIN
  BEGIN
    INSERT INTO sliced VALUES (20, sliced_body(20));
    SELECT body INTO kept FROM sliced WHERE id = 20;
    RAISE division_by_zero;
  EXCEPTION WHEN division_by_zero THEN
    INSERT INTO sliced SELECT g, sliced_body(g) FROM generate_series(21, 30) g;
  END;
  RETURN kept = sliced_body(20);
END $$;
SELECT dry_run();
SELECT count(*), bool_and(body = sliced_body(id)) FROM sliced;
DROP FUNCTION dry_run, sliced_body;
DROP TABLE sliced;
