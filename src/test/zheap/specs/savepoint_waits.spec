# A savepoint's changes hold others up just as long as on heap.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, n int, span int4range, EXCLUDE USING gist (span WITH &&));
	INSERT INTO item VALUES (1, 0), (2, 0);
}

teardown { DROP TABLE item; }

session writer
setup { BEGIN; SAVEPOINT outside; SAVEPOINT inside; }
step update { UPDATE item SET n = n + 1 WHERE id = 1; }
step delete { DELETE FROM item WHERE id = 1; }
step insert { INSERT INTO item VALUES (3, 0, '[1,5)'); }
step release { RELEASE inside; }
step undo { ROLLBACK TO inside; }
step undo_outside { ROLLBACK TO outside; }
step commit { COMMIT; }

session waiter
setup { BEGIN; SAVEPOINT own; }
step wait_update { UPDATE item SET n = n + 10 WHERE id = 1 RETURNING n; }
step wait_lock { SELECT n FROM item WHERE id = 1 FOR SHARE; }
step nowait { SELECT n FROM item WHERE id = 1 FOR SHARE NOWAIT; }
step same_key { INSERT INTO item VALUES (3, 1); }
step old_key { INSERT INTO item VALUES (1, 1); }
step overlap { INSERT INTO item VALUES (4, 1, '[2,3)'); }
step upsert { INSERT INTO item VALUES (3, 1) ON CONFLICT (id) DO UPDATE SET n = 7 RETURNING n; }
step done { COMMIT; }

permutation update wait_update undo done commit
permutation update wait_update undo_outside done commit
permutation update wait_update release commit done
permutation update release wait_update undo_outside commit done
permutation update release undo_outside wait_update done commit
permutation update wait_lock undo done commit
permutation update release nowait done commit
permutation delete old_key undo done commit
permutation delete old_key release commit done
permutation insert same_key undo done commit
permutation insert same_key release commit done
permutation insert overlap undo done commit
permutation insert release overlap commit done
permutation insert upsert undo done commit
permutation insert upsert commit done
