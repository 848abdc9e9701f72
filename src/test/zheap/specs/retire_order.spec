# A row's earlier writer must not leave its slot after a later one.  A rewrite
# would skip the later one's history, and undo the earlier change on the wrong
# version.  "early" retires to get space, with an xid below that of "holder".

setup
{
	CREATE TABLE item (id int, body text STORAGE PLAIN);
	INSERT INTO item VALUES (1, repeat('x', 100)), (2, ''), (3, repeat('z', 2000)),
		(4, repeat('w', 2000)), (5, ''), (6, repeat('f', 3500));
}

teardown { DROP TABLE item; }

session early
setup { BEGIN; DO $$ BEGIN PERFORM pg_current_xact_id(); END $$; }
step grow { UPDATE item SET body = repeat('g', 1500) WHERE id = 5; COMMIT; }

session holder
setup { BEGIN; DO $$ BEGIN PERFORM pg_current_xact_id(); END $$; }
step holding { SELECT 1 AS holding; }
teardown { COMMIT; }

session writer
step first { UPDATE item SET body = CASE id WHEN 1 THEN repeat('x', 99) || 'y' ELSE body END WHERE id IN (1, 2); }
step second { UPDATE item SET body = '' WHERE id = 1; DELETE FROM item WHERE id = 3; }
step third { UPDATE item SET body = 't' WHERE id = 1; DELETE FROM item WHERE id = 4; }
step grow_again { UPDATE item SET body = repeat('g', 3500) WHERE id = 5; }
step build { CREATE INDEX ON item (length(body)); }
step rewrite { VACUUM FULL item; }
step read { SELECT id, length(body) FROM item ORDER BY id; }

permutation holding first second grow third grow_again build rewrite read
