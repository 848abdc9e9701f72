# SKIP LOCKED and NOWAIT respect the locks of others, and never one's own.

setup
{
  CREATE TABLE ticket (id int PRIMARY KEY, served bool);
  INSERT INTO ticket SELECT g, false FROM generate_series(1, 3) g;
}
teardown { DROP TABLE ticket; }

session east
setup			{ BEGIN; SAVEPOINT s; }
step e_next		{ SELECT id FROM ticket WHERE NOT served ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED; }
step e_serve	{ UPDATE ticket SET served = true WHERE id = 1; }
step e_undo		{ ROLLBACK TO s; }
step e_commit	{ COMMIT; }

session west
setup			{ BEGIN; }
step w_next		{ SELECT id FROM ticket WHERE NOT served ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED; }
step w_insist	{ SELECT id FROM ticket WHERE id = 1 FOR KEY SHARE NOWAIT; }
teardown		{ ROLLBACK; }

permutation e_next e_next w_next w_next e_commit w_next
permutation e_next e_serve w_next e_next e_commit w_next
permutation e_next e_serve e_undo w_next e_next e_commit
permutation e_serve w_insist e_commit
permutation e_next e_serve w_insist e_commit
