--
-- Rows without padding: every alignment, NULLs, and changing column sets
--
CREATE TABLE mixed (
  a bool, b bigint, c "char", d interval, e smallint, f text, g float8,
  h name, i timetz, j bigint[], k macaddr, l numeric, id int
);
-- Each bit of id makes one column NULL, which shifts all that follow.
INSERT INTO mixed SELECT
  CASE WHEN n & 1 = 0 THEN true END, CASE WHEN n & 2 = 0 THEN n * 4294967311 END,
  CASE WHEN n & 4 = 0 THEN 'c'::"char" END, CASE WHEN n & 8 = 0 THEN n * interval '1 hour' END,
  CASE WHEN n & 16 = 0 THEN n END, CASE WHEN n & 32 = 0 THEN repeat('f', n % 140) END,
  CASE WHEN n & 64 = 0 THEN n / 8.0 END, CASE WHEN n & 128 = 0 THEN 'h' || n END,
  '12:00+02', CASE WHEN n & 256 = 0 THEN array_fill(n::bigint, ARRAY[n % 20]) END,
  '08:00:2b:01:02:03', n / 7.0, n
FROM generate_series(0, 511) n;
CREATE TABLE mirror USING heap AS TABLE mixed;
CREATE FUNCTION on_both(command text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format(command, 'mixed');
  EXECUTE format(command, 'mirror');
  RETURN (SELECT count(*) FROM mixed x FULL JOIN mirror y USING (id)
          WHERE x::text IS DISTINCT FROM y::text);
END $$;
SELECT count(b), sum(b), max(d), sum(length(f)), sum(g), max(h), sum(j[1]) FROM mixed;

SELECT on_both('UPDATE %I SET a = CASE WHEN a IS NULL THEN false END') AS differing;
SELECT on_both('UPDATE %I SET f = f || ''x'', j = j || 1::bigint') AS differing;
BEGIN;
SAVEPOINT s;
SELECT on_both('UPDATE %I SET b = NULL, f = NULL, e = 1, h = ''again''') AS differing;
ROLLBACK TO s;
SELECT on_both('UPDATE %I SET l = l + 1 WHERE id < 9') AS differing;
COMMIT;

-- Old rows have fewer columns than the table, also after a rollback.
SELECT on_both('ALTER TABLE %I ADD m bigint DEFAULT 42, ADD n text, DROP d') AS differing;
BEGIN;
UPDATE mixed SET m = 0, n = 'new';
ROLLBACK;
SELECT on_both('UPDATE %I SET n = m WHERE id > 400') AS differing;
VACUUM FULL mixed;
SELECT on_both('ALTER TABLE %I ALTER m SET DEFAULT 0') AS differing;

-- no columns, and as many as there can be
CREATE TABLE bare ();
INSERT INTO bare SELECT FROM generate_series(1, 1200);
BEGIN;
DELETE FROM bare;
ROLLBACK;
ALTER TABLE bare ADD n int;
UPDATE bare SET n = 1;
SELECT count(*), sum(n) FROM bare;
SELECT format('CREATE TABLE wide (%s)', string_agg(format('c%s smallint', g), ', ')) AS command
  FROM generate_series(1, 1600) g \gset
:command;
INSERT INTO wide (c1, c1600) VALUES (1, 1600);
UPDATE wide SET c800 = 800, c1 = NULL;
SELECT c1, c800, c1599, c1600 FROM wide;

-- Equal rows compare equal as bytes.
CREATE TRIGGER skip BEFORE UPDATE ON mixed
  FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
UPDATE mixed SET id = id, f = f || '';
\echo :ROW_COUNT

DROP TABLE mixed, mirror, bare, wide;
DROP FUNCTION on_both;
