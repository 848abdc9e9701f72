-- Callers that know nothing of row versions; see plain_am/.
CREATE SCHEMA plain_callers;
SET search_path = plain_callers, public;
SET client_min_messages = warning;
CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public;
RESET client_min_messages;
LOAD 'plain_am';
CREATE FUNCTION plain_probe(regclass, int, text, text) RETURNS text LANGUAGE c STRICT AS 'plain_am';
CREATE FUNCTION plain_write(regclass, int, text, text, text = '', text = '') RETURNS text
  LANGUAGE c STRICT AS 'plain_am';
CREATE FUNCTION plain_search(regclass, int, text) RETURNS text LANGUAGE c STRICT AS 'plain_am';
CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN RAISE NOTICE '% %: % to %', TG_WHEN, TG_OP, OLD, NEW; RETURN coalesce(NEW, OLD); END $$;

-- Indexes stay right under the usual recipe.
CREATE TABLE plain (id int PRIMARY KEY, k int, n int);
CREATE INDEX plain_k ON plain (k);
CREATE INDEX ON plain USING brin (n);
CREATE INDEX plain_hash ON plain USING hash (id);
INSERT INTO plain SELECT i, i * 10, 0 FROM generate_series(1, 4) i;
UPDATE plain SET k = k + 1 WHERE id < 3;
UPDATE plain SET k = k - 1 WHERE id = 1;
UPDATE plain SET n = 500 WHERE id = 3;
SELECT bt_index_parent_check('plain_k', true), bt_index_parent_check('plain_pkey', true);
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SELECT * FROM plain WHERE id = 1;
SELECT * FROM plain WHERE k > 0 ORDER BY k;
RESET enable_bitmapscan;
SELECT * FROM plain WHERE n = 500;
RESET enable_seqscan;

-- A join writes a row once.
UPDATE plain SET n = n + 1 FROM (VALUES (1), (1)) v (id) WHERE plain.id = v.id;
DELETE FROM plain USING (VALUES (4), (4)) v (id) WHERE plain.id = v.id;
WITH first AS (UPDATE plain SET n = 7 WHERE id = 2 RETURNING id)
UPDATE plain SET n = 8 WHERE id IN (SELECT id FROM first);

-- An upsert may not meet a row that its own command has written.
INSERT INTO plain VALUES (1, 0, 5), (5, 50, 0) ON CONFLICT (id) DO UPDATE SET n = plain.n + excluded.n;
INSERT INTO plain VALUES (1, 0, 0), (1, 0, 0) ON CONFLICT (id) DO UPDATE SET n = 0;
INSERT INTO plain VALUES (6, 0, 0), (6, 0, 0) ON CONFLICT (id) DO UPDATE SET n = 0;
WITH first AS (UPDATE plain SET n = 9 WHERE id = 2 RETURNING id)
INSERT INTO plain SELECT id, 0, 0 FROM first ON CONFLICT (id) DO UPDATE SET n = 0;
INSERT INTO plain VALUES (1, 0, 0) ON CONFLICT DO NOTHING;
SELECT * FROM plain ORDER BY id;

-- Each trigger event gets its own row's versions, also when it is deferred.
CREATE TABLE plain_watched (id int PRIMARY KEY, k int UNIQUE DEFERRABLE, n int REFERENCES plain);
INSERT INTO plain_watched SELECT i, i, 1 FROM generate_series(1, 1000) i;
CREATE TRIGGER early BEFORE UPDATE OR DELETE ON plain_watched FOR EACH ROW EXECUTE FUNCTION report();
CREATE CONSTRAINT TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON plain_watched INITIALLY DEFERRED
  FOR EACH ROW EXECUTE FUNCTION report();
BEGIN;
UPDATE plain_watched SET k = 1001 - k WHERE id IN (1, 1000);
UPDATE plain_watched SET n = 2 WHERE id = 1 RETURNING n;
DELETE FROM plain_watched WHERE id IN (2, 999);
INSERT INTO plain_watched VALUES (1, 0, 3), (2, 2, 3) ON CONFLICT (id) DO UPDATE SET n = excluded.n;
COMMIT;
UPDATE plain_watched SET n = 99 WHERE id = 3;
UPDATE plain_watched SET k = 4 WHERE id = 3;

-- The simple functions, after each way of finding a row.
CREATE TABLE item (id int PRIMARY KEY, k int, n int);
CREATE INDEX item_k ON item (k);
INSERT INTO item SELECT i, i * 100, 0 FROM generate_series(1, 12) i;
CREATE TRIGGER early BEFORE UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION report();
CREATE TRIGGER late AFTER INSERT OR UPDATE OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION report();
SELECT plain_write('item', 1, 'active', 'update');
SELECT plain_write('item', 2, 'dirty', 'delete');
SELECT plain_write('item', 3, 'replica', 'exec update');
SELECT plain_write('item', 4, 'active', 'exec delete');
SELECT plain_write('item', 5, 'self', 'exec insert');
DROP TRIGGER early ON item;
DROP TRIGGER late ON item;

-- The snapshot that is passed along may be older than the row.
SELECT finder, action, plain_write('item', 6, finder, action, 'UPDATE item SET n = n + 10 WHERE id = 6')
FROM unnest('{latest,self,dirty,replica}'::text[]) finder, unnest('{update,exec update}'::text[]) action;
SELECT bt_index_parent_check('item_k', true), bt_index_parent_check('item_pkey', true);

-- A scanned version stays what it was.
SELECT plain_probe('item', 7, 'active', '');
SELECT plain_probe('item', 7, 'active', 'UPDATE item SET n = 1 WHERE id = 7');
SELECT plain_probe('item', 7, 'self', 'UPDATE item SET n = 2 WHERE id = 7; DELETE FROM item WHERE id = 8');
SELECT plain_probe('item', 7, 'active', 'DELETE FROM item WHERE id = 7');

-- No way of using an index finds a row under a key that it has left.
UPDATE item SET k = 1000 WHERE id = 9;
UPDATE item SET k = 900 WHERE id = 10;
SELECT method, plain_search('item_k', 900, method) FROM unnest('{direct,bitmap,heap,slot}'::text[]) method;

-- Nor does looking at an entry twice lose its row, under any collation.
CREATE FUNCTION plain_search(regclass, text, text) RETURNS text LANGUAGE c STRICT AS 'plain_am';
CREATE TABLE word (id int, m int, n int, k text);
CREATE INDEX word_k ON word (k);
INSERT INTO word VALUES (1, 0, 0, 'a'), (2, 0, 0, 'b');
UPDATE word SET k = translate(k, 'ab', 'ba');
SELECT method, plain_search('word_k', text 'a', method) FROM unnest('{direct,heap,slot}'::text[]) method;

SET client_min_messages = warning;
DROP SCHEMA plain_callers CASCADE;
