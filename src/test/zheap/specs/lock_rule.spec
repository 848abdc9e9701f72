# The rule for row locks.  Modes conflict as the manual says.  A session waits
# only for a transaction whose lock or change conflicts, or behind an earlier
# waiter.  Heap also waits in some other cases, so its output differs.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, code int UNIQUE, hashed int, n int);
	CREATE INDEX ON item USING hash (hashed);
	INSERT INTO item SELECT g, g, 0, 0 FROM generate_series(1, 10) g;

	CREATE TABLE action (id int, name text, sql text);
	INSERT INTO action VALUES
		(1, 'key share', 'SELECT FROM item WHERE id = $1 FOR KEY SHARE'),
		(2, 'share', 'SELECT FROM item WHERE id = $1 FOR SHARE'),
		(3, 'no key update', 'SELECT FROM item WHERE id = $1 FOR NO KEY UPDATE'),
		(4, 'for update', 'SELECT FROM item WHERE id = $1 FOR UPDATE'),
		(5, 'write', 'UPDATE item SET n = n + 1 WHERE id = $1'),
		(6, 'move', 'UPDATE item SET hashed = hashed + 1 WHERE id = $1'),
		(7, 'rekey', 'UPDATE item SET code = code + 100 WHERE id = $1'),
		(8, 'delete', 'DELETE FROM item WHERE id = $1');

	CREATE FUNCTION act(what int, row_id int, policy text DEFAULT '') RETURNS int
	LANGUAGE plpgsql AS $$
	DECLARE taken int;
	BEGIN
		EXECUTE (SELECT sql FROM action WHERE id = what) || ' ' || policy USING row_id;
		GET DIAGNOSTICS taken = ROW_COUNT;
		RETURN taken;
	END $$;

	CREATE FUNCTION attempt(what int, row_id int, policy text) RETURNS text
	LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
	BEGIN
		RAISE '%', CASE act(what, row_id, policy) WHEN 1 THEN '-' ELSE 'skips' END;
	EXCEPTION
		WHEN raise_exception THEN RETURN SQLERRM;
		WHEN lock_not_available THEN
			RETURN CASE WHEN SQLERRM LIKE '%timeout' THEN 'waits' ELSE 'fails' END;
	END $$;

	CREATE VIEW held AS
		SELECT id, name FROM action
		UNION VALUES (9, 'write, for update'), (10, 'move, delete') ORDER BY id;

	CREATE FUNCTION locks(policy text)
	RETURNS TABLE (held text, key_share text, share text, no_key_update text, for_update text)
	LANGUAGE sql AS $$
		SELECT name, attempt(1, id, policy), attempt(2, id, policy),
			attempt(3, id, policy), attempt(4, id, policy) FROM held
	$$;
}

teardown
{
	DROP VIEW held;
	DROP FUNCTION locks, attempt, act;
	DROP TABLE item, action;
}

session holder
setup			{ BEGIN; SET deadlock_timeout = '1h'; }
step h_all
{
	SELECT sum(act(id, id)) + act(5, 9) + act(4, 9) + act(6, 10) + act(8, 10) AS taken FROM action;
}
step h_key		{ SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step h_share	{ SELECT FROM item WHERE id = 1 FOR SHARE; }
step h_lock		{ SELECT FROM item WHERE id = 1 FOR UPDATE; }
step h_no_key	{ SELECT FROM item WHERE id = 1 FOR NO KEY UPDATE; }
step h_write	{ UPDATE item SET n = n + 1 WHERE id = 1; }
step h_move		{ UPDATE item SET hashed = hashed + 1 WHERE id = 1; }
step h_delete	{ DELETE FROM item WHERE id = 1; }
step h_save		{ SAVEPOINT s; }
step h_undo		{ ROLLBACK TO s; }
step h_commit	{ COMMIT; }
step h_abort	{ ROLLBACK; }

session a
setup			{ BEGIN; SET deadlock_timeout = '1h'; }
step a_lock		{ SELECT n FROM item WHERE id = 1 FOR UPDATE; }
step a_write	{ UPDATE item SET n = n + 1 WHERE id = 1 RETURNING n; }
step a_delete	{ DELETE FROM item WHERE id = 1 RETURNING n; }
step a_commit	{ COMMIT; }
step a_abort	{ ROLLBACK; }

session b
setup			{ BEGIN; SET deadlock_timeout = '1h'; }
step b_key		{ SELECT n FROM item WHERE id = 1 FOR KEY SHARE; }
step b_share	{ SELECT n FROM item WHERE id = 1 FOR SHARE; }
step b_lock		{ SELECT n FROM item WHERE id = 1 FOR UPDATE; }
step b_write	{ UPDATE item SET n = n + 1 WHERE id = 1 RETURNING n; }
step b_detect	{ SET deadlock_timeout = '10ms'; }
step b_commit	{ COMMIT; }
step b_abort	{ ROLLBACK; }

session c
step c_begin	{ BEGIN; }
step c_snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step c_lock		{ SELECT n FROM item WHERE id = 1 FOR UPDATE; }
step c_no_key	{ SELECT n FROM item WHERE id = 1 FOR NO KEY UPDATE; }
step c_write	{ UPDATE item SET n = n + 1 WHERE id = 1 RETURNING n; }
step c_move		{ UPDATE item SET hashed = hashed + 1 WHERE id = 1 RETURNING n; }
step c_poll		{ SELECT n FROM item WHERE id = 1 FOR UPDATE SKIP LOCKED; }
step c_has_xid	{ SELECT pg_current_xact_id_if_assigned() IS NOT NULL AS has_xid; }
step c_cursor	{ DECLARE c CURSOR FOR SELECT n FROM item WHERE id = 1 FOR UPDATE SKIP LOCKED; }
step c_fetch	{ FETCH c; }
step c_try_key	{ SELECT attempt(1, 1, 'NOWAIT') AS nowait, attempt(1, 1, 'SKIP LOCKED') AS skip_locked; }
step c_commit	{ COMMIT; }

session prober
step locks		{ SELECT * FROM locks(''); }
step changes
{
	SELECT name AS held, attempt(5, id, '') AS write, attempt(6, id, '') AS move,
		attempt(7, id, '') AS rekey, attempt(8, id, '') AS delete FROM held;
}
step nowait		{ SELECT * FROM locks('NOWAIT'); }
step skip		{ SELECT * FROM locks('SKIP LOCKED'); }
step write		{ UPDATE item SET n = n + 1 WHERE id = 1; }
step move		{ UPDATE item SET hashed = hashed + 1 WHERE id = 1; }

# The conflict table.  The holder takes each row in another way, and the prober
# tries everything on each.  Its waits time out; (*) hides whether we see them.
permutation h_all locks(*) changes(*) nowait skip h_abort a_abort b_abort

# First come, first served: locks, while the row is updated in place,
permutation h_write a_lock b_lock c_begin c_lock h_commit a_write a_commit b_write b_commit c_commit
# updates, while those before them only lock the row or roll back,
permutation h_lock a_write b_write c_begin c_write h_commit a_abort b_abort c_commit
permutation h_move a_write b_write c_begin c_write h_abort a_abort b_abort c_commit
# and a lock before all later waiters, when the row moves.  As on heap, those race
# to its new place, and so do updates once the version that they found is replaced.
permutation h_move a_lock b_write h_commit a_commit b_commit

# A holder passes the queue, whose head is waiting for it.
permutation h_share b_share a_lock h_write b_commit h_commit a_commit

# Whoever waits for a shared lock holds up nobody who gets along with that lock,
permutation h_key a_delete b_share b_commit c_write c_move h_commit a_commit
permutation h_share a_write b_key b_share b_commit h_commit a_commit
# not even one who has to wait for somebody else first.
permutation h_key a_delete b_write c_write b_commit h_commit a_commit

# But it keeps its turn among the waiters, until the row is updated.
permutation h_no_key a_delete c_begin c_no_key b_key h_commit b_commit a_commit c_commit
permutation h_write a_lock c_begin c_no_key b_key h_commit b_commit a_commit c_commit
permutation h_no_key a_delete b_key h_commit write c_begin c_write write c_commit b_commit a_commit

# NOWAIT and SKIP LOCKED do not wait on a later version than their snapshot's.
permutation c_snapshot write h_lock c_try_key h_abort c_try_key c_commit a_abort b_abort
permutation c_snapshot move move h_delete c_try_key h_abort c_try_key c_commit a_abort b_abort
permutation c_begin c_cursor write move h_write c_fetch c_commit h_abort a_abort b_abort

# A committed change fails an old snapshot at once, whoever holds the row now.
permutation c_snapshot h_key write c_lock c_commit h_abort a_abort b_abort
permutation c_snapshot h_key move b_write c_write c_commit h_abort a_abort b_abort

# Two holders that both want more are a deadlock.
permutation h_share b_share b_detect h_write(b_write) b_write(*) b_abort h_commit a_abort

# ROLLBACK TO wakes those who wait for the savepoint's lock or change.
permutation h_key h_save h_lock a_write h_undo a_commit h_commit b_abort
permutation h_key h_save h_move a_write h_undo a_commit h_commit b_abort

# A poll that locks nothing takes no xid.
permutation h_lock c_begin c_poll c_has_xid h_commit c_poll c_has_xid c_commit a_abort b_abort
