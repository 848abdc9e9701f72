--
-- System columns, as applications use them
--
CREATE TABLE draft (id int PRIMARY KEY, body text);

-- xmin is the writer, and cmin its command.
BEGIN;
INSERT INTO draft VALUES (1, 'a') RETURNING xmin = pg_current_xact_id()::xid AS mine;
INSERT INTO draft VALUES (2, 'a');
UPDATE draft SET body = 'b' WHERE id = 2;
SELECT id, xmin = pg_current_xact_id()::xid AS mine, cmin, tableoid::regclass FROM draft ORDER BY id;
COMMIT;

-- Optimistic locking never misses a change, even once the row is frozen.
VACUUM FREEZE draft;
SELECT xmin AS version FROM draft WHERE id = 1 \gset
UPDATE draft SET body = 'theirs' WHERE id = 1;
UPDATE draft SET body = 'mine' WHERE id = 1 AND xmin = :'version' RETURNING *;
VACUUM FREEZE draft;
UPDATE draft SET body = 'mine' WHERE id = 1 AND xmin = :'version' RETURNING *;
VACUUM FULL draft;
UPDATE draft SET body = 'mine' WHERE id = 1 AND xmin = :'version' RETURNING *;

-- Nor after many transactions have changed the page.
SELECT xmin AS version FROM draft WHERE id = 1 \gset
UPDATE draft SET body = 'theirs again' WHERE id = 1;
DO $$ BEGIN FOR i IN 1 .. 30 LOOP UPDATE draft SET body = i WHERE id = 2; COMMIT; END LOOP; END $$;
UPDATE draft SET body = 'mine' WHERE id = 1 AND xmin = :'version' RETURNING *;

-- It succeeds when nothing has changed.
BEGIN;
UPDATE draft SET body = 'read' WHERE id = 1 RETURNING xmin AS version \gset
UPDATE draft SET body = 'mine' WHERE id = 1 AND xmin = :'version' RETURNING *;
COMMIT;

-- xmax tells what an upsert did.
INSERT INTO draft VALUES (2, 'c'), (3, 'c') ON CONFLICT (id) DO UPDATE SET body = excluded.body
  RETURNING id, xmax = 0 AS inserted;

-- Triggers see the same values as queries.
CREATE FUNCTION compare() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  RAISE NOTICE 'same: %, old row is mine: %',
    (SELECT ctid = NEW.ctid AND xmin = NEW.xmin AND tableoid = NEW.tableoid FROM draft WHERE id = NEW.id),
    OLD.xmin = pg_current_xact_id()::xid;
  RETURN NULL;
END $$;
CREATE TRIGGER compare AFTER UPDATE ON draft FOR EACH ROW EXECUTE FUNCTION compare();
BEGIN;
UPDATE draft SET body = 'd' WHERE id = 3;
SELECT ctid AS place FROM draft WHERE id = 3 \gset
UPDATE draft SET id = 4 WHERE id = 3;
SELECT id FROM draft WHERE ctid = currtid2('draft', :'place');
COMMIT;

DROP TABLE draft;
DROP FUNCTION compare;
