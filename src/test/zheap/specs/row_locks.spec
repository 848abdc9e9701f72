# Row locks beside updates, moves and savepoints; queues and deadlocks

setup
{
  CREATE TABLE dock (id int PRIMARY KEY, tag int, n int);
  CREATE INDEX ON dock (tag);
  INSERT INTO dock VALUES (1, 0, 0), (2, 0, 0);
}
teardown { DROP TABLE dock; }

session a
setup			{ BEGIN; SET LOCAL deadlock_timeout = '1h'; }
step a_update	{ UPDATE dock SET n = 1 WHERE id = 1; }
step a_move		{ UPDATE dock SET tag = 1 WHERE id = 1; }
step a_share	{ SELECT * FROM dock WHERE id = 1 FOR SHARE; }
step a_lock		{ SELECT * FROM dock WHERE id = 1 FOR UPDATE; }
step a_second	{ UPDATE dock SET n = 1 WHERE id = 2; }
step a_save		{ SAVEPOINT s; }
step a_undo		{ ROLLBACK TO s; }
step a_commit	{ COMMIT; }
step a_abort	{ ROLLBACK; }

session b
setup			{ BEGIN; }
step b_key		{ SELECT * FROM dock WHERE id = 1 FOR KEY SHARE; }
step b_share	{ SELECT * FROM dock WHERE id = 1 FOR SHARE; }
step b_lock		{ SELECT * FROM dock WHERE id = 1 FOR UPDATE; }
step b_second	{ UPDATE dock SET n = 2 WHERE id = 2; SET LOCAL deadlock_timeout = '10ms'; }
step b_commit	{ COMMIT; }

session c
step c_delete	{ DELETE FROM dock WHERE id = 1 RETURNING *; }

# FOR KEY SHARE returns the old version, and outlasts the updater.
permutation a_update b_key a_commit c_delete b_commit
permutation a_update b_key a_abort c_delete b_commit
permutation a_move b_key a_commit c_delete b_commit
permutation a_move b_key a_abort c_delete b_commit
permutation b_key a_move a_commit c_delete b_commit

# ROLLBACK TO wakes waiters, and brings back the weaker lock.
permutation a_share a_save a_update b_share a_undo b_commit c_delete a_commit
permutation a_update a_save a_lock b_key a_undo b_commit c_delete a_commit

# Waiters are served in order, but a holder may upgrade past them.
permutation a_lock b_lock c_delete a_commit b_commit
permutation a_share c_delete a_lock a_commit b_commit

# a deadlock
permutation a_update b_second a_second(b_lock) b_lock(*) b_commit a_commit
