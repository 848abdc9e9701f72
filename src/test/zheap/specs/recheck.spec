# The READ COMMITTED recheck, when the new version has the old one's TID

setup
{
  CREATE TABLE job (id int PRIMARY KEY, due int);
  CREATE TABLE rate (id int, factor int);
  INSERT INTO job VALUES (1, 1), (2, 2);
  INSERT INTO rate VALUES (1, 10);
}
teardown { DROP TABLE job, rate; }

session owner
setup			{ BEGIN; }
step postpone	{ UPDATE job SET due = due + 50 WHERE id = 1; }
step renumber	{ UPDATE job SET id = 3 WHERE id = 1; UPDATE job SET due = 7 WHERE id = 3; }
step hold		{ SELECT id FROM job WHERE id = 1 FOR UPDATE; }
step reprice	{ UPDATE rate SET factor = 1000; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session batch
step purge_in	{ DELETE FROM job WHERE ctid IN (SELECT ctid FROM job WHERE due < 9 LIMIT 5); }
step purge_any	{ DELETE FROM job WHERE ctid = ANY (ARRAY(SELECT ctid FROM job WHERE due < 9)); }
step lock_due	{ SELECT * FROM job WHERE due < 9 ORDER BY id FOR UPDATE; }
step scale		{ UPDATE job SET due = due * factor FROM rate WHERE job.id = rate.id; }
step lock_first	{ WITH l AS (SELECT id FROM job WHERE id = 1 FOR UPDATE)
				  UPDATE job SET due = due + 1 WHERE id = (SELECT id FROM l); }
teardown		{ SELECT * FROM job ORDER BY id; }

# A ctid condition spares a row that changed, but not one that was only locked.
permutation postpone purge_in commit
permutation postpone purge_any commit
permutation postpone purge_any abort
permutation hold purge_in commit

# The condition is tested again, also after a move.
permutation postpone lock_due commit
permutation renumber lock_due commit

# The joined row is the one that was scanned.
permutation postpone reprice scale commit

# Holding the newest version does not mean having read it.
permutation postpone lock_first commit
