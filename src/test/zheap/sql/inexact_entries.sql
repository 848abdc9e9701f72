-- Updates of indexed columns: every kind of scan finds each row once.
CREATE EXTENSION IF NOT EXISTS amcheck;

-- Run a query with each kind of scan, and return its rows if they all agree.
CREATE FUNCTION agreed(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	methods text[] := '{seqscan, indexscan, indexonlyscan, bitmapscan}';
	wanted text;
	method text;
	answers text[];
	answer text;
BEGIN
	FOREACH wanted IN ARRAY methods LOOP
		FOREACH method IN ARRAY methods LOOP
			PERFORM set_config('enable_' || method,
				(method = wanted OR (method, wanted) = ('indexscan', 'indexonlyscan'))::text, true);
		END LOOP;
		EXECUTE format('SELECT string_agg(q::text, '' '' ORDER BY q::text COLLATE "C") FROM (%s) q', query)
			INTO answer;
		answers := answers || answer;
	END LOOP;
	RETURN CASE WHEN answers = array_fill(answer, '{4}') THEN answer ELSE 'DIFFER: ' || answers::text END;
END $$;

CREATE TABLE listed (id int PRIMARY KEY, k int, price numeric, label text, n name);
INSERT INTO listed SELECT g, g, 1, 'Label' || g, 'n' || g FROM generate_series(1, 6) g;
CREATE INDEX listed_k ON listed (k DESC NULLS LAST) INCLUDE (label);
CREATE INDEX listed_price ON listed (price);
CREATE INDEX listed_lower ON listed (lower(label));
CREATE INDEX listed_small ON listed (id) WHERE k < 4;
CREATE INDEX listed_pair ON listed (n, k);
CREATE VIEW scans AS SELECT agreed(query) FROM (VALUES
	('SELECT k, label FROM listed WHERE k > 0'),
	('SELECT id FROM listed WHERE k IS NULL'),
	('SELECT price FROM listed WHERE price = 1'),
	($$SELECT id FROM listed WHERE lower(label) < 'label3'$$),
	('SELECT id FROM listed WHERE k < 4 AND id > 0'),
	($$SELECT n, k FROM listed WHERE k IN (1, 2, 20) AND n IS NOT NULL$$)) v (query);
CREATE VIEW verified AS SELECT count(bt_index_check(indexrelid, true, true))
	FROM pg_index WHERE indrelid = 'listed'::regclass;

-- There and back again, with a key that only compares equal
UPDATE listed SET k = 20, price = 2, label = 'other', n = 'm' WHERE id = 1;
TABLE scans;
UPDATE listed SET k = 1, price = 1.00, label = 'LABEL1', n = 'n1' WHERE id = 1;
UPDATE listed SET k = NULL WHERE id = 2;
TABLE scans;
TABLE verified;

-- A rollback leaves entries, and wrong included columns
BEGIN;
UPDATE listed SET label = 'never', price = 1.000;
SAVEPOINT s;
UPDATE listed SET k = k + 17;
TABLE scans;
ROLLBACK TO s;
TABLE scans;
ROLLBACK;
TABLE scans;
TABLE verified;
VACUUM listed;
TABLE scans;
TABLE verified;

-- An update does not meet its own entries, nor does an earlier cursor
BEGIN;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_bitmapscan = off;
DECLARE c SCROLL CURSOR FOR SELECT k, label FROM listed WHERE k > 0 ORDER BY k DESC NULLS LAST;
FETCH 2 FROM c;
UPDATE listed SET k = k - 1, label = label || '!' WHERE k > 0;
UPDATE listed SET k = k + 2 WHERE k >= 0;
FETCH ALL FROM c;
FETCH BACKWARD ALL FROM c;
CLOSE c;
TABLE scans;

-- Builds and rewrites among versions that differ
REINDEX TABLE listed;
TABLE scans;
SET LOCAL enable_sort = off;
CLUSTER listed USING listed_k;
SELECT id, k FROM listed ORDER BY id;
COMMIT;
TABLE scans;
TABLE verified;

-- Included values that grow on full pages
CREATE TABLE growing (id int, body text STORAGE PLAIN) WITH (fillfactor = 10);
INSERT INTO growing SELECT g, '' FROM generate_series(1, 600) g;
CREATE UNIQUE INDEX growing_id ON growing (id) INCLUDE (body) WITH (fillfactor = 100);
UPDATE growing SET body = repeat(md5(id::text), id % 7);
BEGIN;
UPDATE growing SET body = 'short';
ROLLBACK;
SELECT agreed('SELECT sum(hashtext(id || body)) FROM growing WHERE id > 0');
VACUUM growing;
SELECT agreed('SELECT sum(hashtext(id || body)) FROM growing WHERE id > 0');
SELECT bt_index_parent_check('growing_id', true, true, true);

-- A merge join goes back to marks on earlier leaves, among stale entries
CREATE TABLE joined (id int, k int) WITH (fillfactor = 50);
INSERT INTO joined SELECT g, g / 500 FROM generate_series(0, 1999) g;
CREATE INDEX ON joined (k) WITH (deduplicate_items = off);
BEGIN;
UPDATE joined SET k = 3 - k WHERE id % 3 = 0;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_nestloop = off;
SET LOCAL enable_material = off;
SET LOCAL enable_sort = off;
PREPARE merged AS SELECT count(*), sum(a.id * b.id) FROM joined a JOIN joined b USING (k) WHERE a.id % 100 = 0;
EXPLAIN (COSTS OFF) EXECUTE merged;
EXECUTE merged;
COMMIT;

-- A bitmap scan tests again only the conditions on columns that changed in place
CREATE FUNCTION words(body text) RETURNS text[] IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	ASSERT current_setting('probe.evaluate', true) IS DISTINCT FROM 'off';
	RETURN string_to_array(body, ' ');
END $$;
CREATE TABLE posting (id int PRIMARY KEY, k int, body text);
INSERT INTO posting SELECT g, g % 97, 'w' || g % 89 FROM generate_series(1, 30000) g;
CREATE INDEX posting_words ON posting USING gin (words(body));
CREATE INDEX posting_k ON posting (k);
ANALYZE posting;
BEGIN;
UPDATE posting SET k = k + 1 WHERE id % 2 = 0 AND k < 3;
SET LOCAL enable_seqscan = off;
SET LOCAL enable_indexscan = off;
SELECT count(*) FROM posting WHERE words(body) @> '{w1}' OR k = 1;
PREPARE both_indexes AS SELECT array_agg(id ORDER BY id) FROM posting WHERE words(body) @> '{w1}' AND k = 1;
EXPLAIN (COSTS OFF) EXECUTE both_indexes;
SET LOCAL probe.evaluate = off;
EXECUTE both_indexes;
SELECT count(*) FROM posting WHERE words(body) @> '{w1}';
SET LOCAL probe.last = 100;
DECLARE first_ones CURSOR FOR SELECT body FROM posting WHERE id <= current_setting('probe.last')::int;
MOVE 1 IN first_ones;
SET LOCAL probe.last = 0;
MOVE ALL IN first_ones;
\echo :ROW_COUNT
COMMIT;

-- A partial index's operator never meets a row that its predicate keeps out
CREATE FUNCTION fussy_equal(a int, b int) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql AS $$
BEGIN
	ASSERT a >= 0;
	RETURN a = b;
END $$;
CREATE OPERATOR === (FUNCTION = fussy_equal, LEFTARG = int, RIGHTARG = int, RESTRICT = eqsel);
CREATE OPERATOR CLASS fussy_ops FOR TYPE int USING btree AS OPERATOR 3 ===, FUNCTION 1 btint4cmp(int, int);
CREATE TABLE guarded (k int, ok bool, n int);
INSERT INTO guarded VALUES (0, false, -1), (1, true, 1), (2, true, 2);
CREATE INDEX ON guarded (n fussy_ops) WHERE ok;
CREATE INDEX ON guarded (k);
BEGIN;
UPDATE guarded SET k = 3 WHERE k = 2;
SELECT agreed('SELECT n FROM guarded WHERE (ok AND n === 1) OR k = 0');
COMMIT;

-- Unique keys
CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE DEFERRABLE, tag text, free bool);
CREATE UNIQUE INDEX ON seat (lower(tag)) WHERE NOT free;
INSERT INTO seat VALUES (1, 1, 'a', false), (2, 2, 'b', false), (3, 3, 'A', true);
UPDATE seat SET place = 4 - place;
UPDATE seat SET place = 2 WHERE id = 1;
UPDATE seat SET free = false WHERE id = 3;
UPDATE seat SET tag = 'c' WHERE id = 1;
UPDATE seat SET free = false WHERE id = 3;
UPDATE seat SET tag = 'a' WHERE id = 1;
UPDATE seat SET id = 4 WHERE id = 1;
INSERT INTO seat VALUES (1, 5, 'C', false) ON CONFLICT (lower(tag)) WHERE NOT free DO UPDATE SET id = 5;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
UPDATE seat SET place = 2 WHERE id = 3;
UPDATE seat SET place = NULL WHERE id = 3;
COMMIT;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
UPDATE seat SET place = 2 WHERE id = 3;
UPDATE seat SET place = 9 WHERE id = 3;
UPDATE seat SET place = 2 WHERE id = 3;
COMMIT;
SELECT * FROM seat ORDER BY id;

-- Versions that no index could hold raise no error later
CREATE TABLE divisor (n int);
BEGIN;
INSERT INTO divisor VALUES (0);
UPDATE divisor SET n = 1;
CREATE UNIQUE INDEX ON divisor ((100 / n));
SAVEPOINT s;
UPDATE divisor SET n = 2;
ROLLBACK TO s;
INSERT INTO divisor VALUES (2);
COMMIT;
UPDATE divisor SET n = 0 WHERE n = 1;
VACUUM divisor;
SELECT agreed('SELECT n FROM divisor WHERE 100 / n > 0');

-- Keys that come from TOAST, and from a column that was added later
CREATE TABLE essay (id int, body text STORAGE EXTERNAL);
INSERT INTO essay VALUES (1, repeat('a', 5000)), (2, repeat('b', 5000));
ALTER TABLE essay ADD grade int DEFAULT 7;
CREATE UNIQUE INDEX ON essay (left(body, 1), grade);
UPDATE essay SET body = repeat('c', 5000) WHERE id = 1;
UPDATE essay SET body = repeat('c', 6000) WHERE id = 2;
UPDATE essay SET body = repeat('a', 6000) WHERE id = 2;
SELECT agreed($$SELECT id, grade FROM essay WHERE left(body, 1) >= 'a'$$);

-- A reader does not run a user's function to check an entry
CREATE FUNCTION loud(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
	$$ BEGIN RAISE NOTICE 'loud(%)', $1; RETURN $1; END $$;
CREATE TABLE noisy (a int, b int);
CREATE INDEX ON noisy (a, loud(b));
INSERT INTO noisy VALUES (1, 1);
UPDATE noisy SET a = 2;
SELECT agreed('SELECT b FROM noisy WHERE a > 0');

-- Nor one whose result depends on its settings
CREATE TABLE styled (x float8, b bytea, s text, t timestamptz);
CREATE INDEX ON styled ((x::text));
CREATE INDEX ON styled ((b::text));
CREATE INDEX ON styled (quote_ident(s));
CREATE INDEX ON styled ((t AT TIME ZONE 'UTC'));
INSERT INTO styled VALUES (0, '', '', '2000-01-01 Z');
UPDATE styled SET x = 1 / 3.0;
UPDATE styled SET b = 'b';
UPDATE styled SET s = 's';
UPDATE styled SET t = '2001-01-01 Z';
SET extra_float_digits = -5;
SET bytea_output = escape;
SET quote_all_identifiers = on;
SET timezone = 'UTC+3';
VACUUM styled;
RESET extra_float_digits;
RESET bytea_output;
RESET quote_all_identifiers;
RESET timezone;
SELECT count(bt_index_check(indexrelid, true)) FROM pg_index WHERE indrelid = 'styled'::regclass;

-- Trailing spaces count in a bpchar without a length
CREATE TABLE padded (c bpchar PRIMARY KEY);
INSERT INTO padded VALUES ('a');
UPDATE padded SET c = 'a  ';
VACUUM padded;
SELECT agreed($$SELECT octet_length(c) FROM padded WHERE c = 'a'$$);

CREATE TABLE unpadded (c char(5) PRIMARY KEY);
INSERT INTO unpadded VALUES ('a');
BEGIN;
UPDATE unpadded SET c = 'b';
ALTER TABLE unpadded ALTER c TYPE bpchar;
COMMIT;
SELECT agreed($$SELECT c FROM unpadded WHERE c >= 'a'$$);

-- age() is marked immutable, but counts days in the session's time zone
SET timezone = 'Pacific/Auckland';
CREATE TABLE span (id int, since timestamptz, until timestamptz);
CREATE INDEX ON span (age(until, since));
INSERT INTO span VALUES (1, '2024-01-30 12:00Z', '2024-02-29 12:00Z'), (2, '2024-01-01', '2024-01-02');
BEGIN;
UPDATE span SET until = until + '1 hour' WHERE id = 2;
SET timezone = 'UTC';
SELECT agreed($$SELECT id FROM span WHERE age(until, since) > '0'$$);
COMMIT;
RESET timezone;

-- A key that was indexed compressed outlasts a change of storage
CREATE TABLE stored (id int, body text STORAGE EXTERNAL);
INSERT INTO stored VALUES (1, repeat('a', 20000)), (2, 'x');
ALTER TABLE stored ALTER body SET STORAGE EXTENDED;
CREATE INDEX ON stored (body);
ALTER TABLE stored ALTER body SET STORAGE EXTERNAL;
UPDATE stored SET body = 'y' WHERE id = 2;
SELECT agreed($$SELECT length(body) FROM stored WHERE body > ''$$);
VACUUM stored;
SELECT agreed($$SELECT length(body) FROM stored WHERE body > ''$$);

-- Nor does a reader run the negator of a user's operator
CREATE FUNCTION differs(int, int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
	AS $$ BEGIN RAISE NOTICE 'differs(%)', $1; RETURN $1 <> $2; END $$;
CREATE OPERATOR !== (leftarg = int, rightarg = int, function = differs);
CREATE OPERATOR === (leftarg = int, rightarg = int, function = int4eq, negator = !==);
CREATE TABLE negated (id int, n int);
CREATE INDEX ON negated (id, (NOT (n === 0)));
INSERT INTO negated VALUES (1, 1);
BEGIN;
UPDATE negated SET n = 0;
SELECT agreed($$SELECT * FROM negated WHERE id = 1$$);
COMMIT;
DROP TABLE negated;
DROP OPERATOR === (int, int), !== (int, int);
DROP FUNCTION differs;

-- The expression would fail on a row that has left the partial index
CREATE TABLE field (kind text, value text);
CREATE INDEX ON field ((value::int)) WHERE kind = 'n';
INSERT INTO field VALUES ('n', '1'), ('n', '1');
UPDATE field SET kind = 's', value = 'one' WHERE ctid = '(0,1)';
SET enable_seqscan = off;
SET enable_indexscan = off;
SELECT * FROM field WHERE kind = 'n' AND value::int = 1;
RESET enable_seqscan;
RESET enable_indexscan;

-- A deferred check outlives an update that leaves the entry as it is
CREATE TABLE login (id int, name text, EXCLUDE USING btree (lower(name) WITH =) INITIALLY DEFERRED);
INSERT INTO login VALUES (1, 'ann');
BEGIN;
INSERT INTO login VALUES (2, 'Ann');
UPDATE login SET name = 'ANN' WHERE id = 2;
COMMIT;
CREATE TABLE motto (id int, k text STORAGE EXTERNAL UNIQUE INITIALLY DEFERRED, more text STORAGE MAIN);
INSERT INTO motto VALUES (1, repeat('k', 1500));
\set VERBOSITY terse
BEGIN;
INSERT INTO motto VALUES (2, repeat('k', 1500));
UPDATE motto SET more = repeat('m', 1000) WHERE id = 2;
COMMIT;
\set VERBOSITY default

DROP VIEW scans, verified;
DROP TABLE listed, growing, seat, divisor, essay, noisy, styled, padded, unpadded, span, stored, field, login, motto;
DROP FUNCTION agreed, loud;
