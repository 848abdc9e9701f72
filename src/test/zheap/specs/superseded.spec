# Locks and reads of versions that have been superseded.

setup
{
	CREATE TABLE parent (id int PRIMARY KEY, n int, indexed int);
	CREATE INDEX ON parent USING hash (indexed);
	CREATE TABLE child (id int REFERENCES parent);
	CREATE TABLE other (id int PRIMARY KEY, n int);
	CREATE SEQUENCE counter;
	INSERT INTO parent VALUES (1, 0, 0), (2, 0, 0);
	INSERT INTO other VALUES (1, 0);
}

teardown
{
	DROP TABLE child, parent, other;
	DROP SEQUENCE counter;
}

session old
step old_begin	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS started; }
step old_child	{ INSERT INTO child VALUES (1); }
step old_end	{ COMMIT; }

session locker
step key_share	{ BEGIN; SELECT id FROM parent WHERE id = 1 FOR KEY SHARE; }
step locker_two	{ UPDATE parent SET n = 1 WHERE id = 2; }
step locker_end	{ COMMIT; }

session writer
step write_begin	{ BEGIN; }
step write_one	{ UPDATE parent SET n = n + 1 WHERE id = 1; }
step move_one	{ UPDATE parent SET indexed = indexed + 1 WHERE id = 1; }
step remove_one	{ DELETE FROM parent WHERE id = 1; }
step insert_new	{ INSERT INTO parent VALUES (3, 0, 0); }
step write_end	{ COMMIT; }
step write_abort	{ ROLLBACK; }
step vacuum	{ VACUUM (INDEX_CLEANUP on) parent; }
step rewrite	{ VACUUM FULL parent; }

session deleter
step delete_one	{ DELETE FROM parent WHERE id = 1; }
step try_one	{ SELECT id FROM parent WHERE id = 1 FOR UPDATE SKIP LOCKED; }
step try_new	{ SELECT id FROM parent WHERE id = 3 FOR UPDATE SKIP LOCKED; }
step count_one	{ UPDATE parent SET n = nextval('counter') WHERE id = 1 RETURNING n, ctid IS NULL; }

session third
step third_two	{ BEGIN; UPDATE parent SET n = 2 WHERE id = 2; }
step third_one	{ UPDATE parent SET n = 2 WHERE id = 1; }
step third_end	{ COMMIT; }

session clusterer
setup	{ SET enable_seqscan = off; }
step cluster_and_skew
{
	BEGIN ISOLATION LEVEL SERIALIZABLE;
	CLUSTER parent USING parent_pkey;
	SELECT n FROM parent WHERE id = 1;
	UPDATE other SET n = 1 WHERE id = 1;
	COMMIT;
}

session skewer
setup	{ SET enable_seqscan = off; }
step skew_read	{ BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT n FROM other WHERE id = 1; }
step skew_write	{ UPDATE parent SET n = 9 WHERE id = 1; }
step skew_end	{ COMMIT; }

# A delete that has followed an update holds up no writer of the newest version.
permutation key_share write_begin write_one delete_one write_end
	write_begin write_one third_two third_one write_end locker_two third_end locker_end

# A key share lock that finds the row gone holds up nobody.
permutation write_begin move_one remove_one delete_one key_share(delete_one) write_end locker_end

# A new row has no lockers, though a locked row was to move to its place.
permutation write_begin move_one key_share write_abort vacuum insert_new try_new locker_end

# A recheck evaluates the new row once, even if the statement mentions ctid.
permutation write_begin write_one count_one write_end

# A key share lock follows moves that a rewrite has repeated.
permutation old_begin move_one move_one rewrite old_child try_one old_end

# A rewrite does not make other transactions' rows our own.
permutation old_begin write_one skew_read cluster_and_skew skew_write skew_end old_end
