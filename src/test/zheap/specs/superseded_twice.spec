# A lock that has waited for two updates does not wait for a later key sharer.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, grp int, n int);
	CREATE INDEX ON item (grp);
	INSERT INTO item VALUES (1, 0, 0);
}

teardown { DROP TABLE item; }

session writer
setup { BEGIN; }
step change { UPDATE item SET n = n + 1; }
step move { UPDATE item SET grp = grp + 1; }
step commit { COMMIT; }

session locker
setup { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step lock { SELECT n FROM item FOR UPDATE; }
teardown { ROLLBACK; }

session sharer
setup { BEGIN; }
step share { SELECT n FROM item FOR KEY SHARE; }
step done { COMMIT; }

permutation change lock change share commit done
permutation move lock change share commit done
permutation change lock share commit done
