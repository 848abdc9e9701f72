# Whether a lock waits can depend on which of the row's holders wrote first.
# A savepoint counts from its first write, though it has no xid then.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, n int);
	CREATE TABLE other (n int);
	INSERT INTO item VALUES (1, 0);
}

teardown { DROP TABLE item, other; }

session locker
setup { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step l_look { SELECT n FROM item; }
step l_save { SAVEPOINT s; }
step l_write { INSERT INTO other VALUES (1); }
step l_nested { SAVEPOINT t; INSERT INTO other VALUES (1); RELEASE t; }
step l_share { SELECT n FROM item FOR KEY SHARE; }
step l_lock { SELECT n FROM item FOR UPDATE; }
teardown { ROLLBACK; }

session earlier
step e_begin { BEGIN; }
step e_change { UPDATE item SET n = n + 1; }
step e_write { INSERT INTO other VALUES (2); }
step e_save { SAVEPOINT s; }
step e_nested { SAVEPOINT t; UPDATE item SET n = n + 1; RELEASE t; }
step e_share { SELECT n FROM item FOR KEY SHARE; }
step e_lock { SELECT n FROM item FOR UPDATE; }
step e_undo { ROLLBACK TO s; }
step e_commit { COMMIT; }

session writer
setup { BEGIN; }
step w_write { INSERT INTO other VALUES (3); }
step w_save { SAVEPOINT s; }
step w_change { UPDATE item SET n = n + 1; }
step w_share { SELECT n FROM item FOR KEY SHARE; }
step w_delete { DELETE FROM item; }
step w_commit { COMMIT; }

# The locker's savepoint is older than the writer, so it does not wait.
permutation l_look e_change l_save l_write w_change l_share l_lock w_commit
permutation l_look e_change l_save l_nested w_change l_share l_lock w_commit

# It is younger.
permutation l_look e_change l_write l_save w_change l_write l_share l_lock w_commit

# The writer's savepoint is younger than the locker, and its transaction older.
permutation l_look e_change w_write l_write w_save w_change l_share l_lock w_commit

# No xid is assigned between the two savepoints' first writes.
permutation l_look e_change l_write w_write l_save w_save l_write w_change l_share l_lock w_commit
permutation l_look e_change l_write w_write l_save w_save w_change l_write l_share l_lock w_commit

# A second update, in a savepoint, is younger or older than a key sharer.
permutation e_begin e_change l_lock w_write e_save e_change w_share e_commit w_commit
permutation e_begin e_change l_lock e_save e_write w_write e_change w_share e_commit w_commit

# An outer savepoint's lock counts only if it is on the version that was updated.
permutation e_begin e_save e_share e_nested w_delete e_undo e_commit w_commit
permutation e_begin e_save e_write e_nested e_share w_delete e_undo e_commit w_commit
permutation e_begin e_save e_write e_nested e_lock w_delete e_undo e_commit w_commit
