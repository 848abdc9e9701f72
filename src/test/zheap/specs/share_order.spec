# FOR SHARE overtakes a delete that waits for a key share lock, unless the row's
# newest version still lists a stronger lock that has ended.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, n int, hashed int, big text);
	ALTER TABLE item ALTER big SET STORAGE external;
	CREATE INDEX ON item USING hash (hashed);
	INSERT INTO item VALUES (1, 0, 0);
}
teardown { DROP TABLE item; }

session writer
step begin	{ BEGIN; }
step save	{ SAVEPOINT s; }
step lock	{ SELECT FROM item FOR NO KEY UPDATE; }
step keep	{ SELECT FROM item FOR KEY SHARE; }
step seize	{ SELECT FROM item FOR UPDATE; }
step undo	{ ROLLBACK TO s; }
step rewind	{ RELEASE s; ROLLBACK TO s; }
step write	{ UPDATE item SET n = n + 1; }
step upsert	{ INSERT INTO item VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1; }
step move	{ UPDATE item SET hashed = 1; }
step toast	{ UPDATE item SET big = repeat('x', 3000); }
step commit	{ COMMIT; }

session first
step pin	{ BEGIN; SELECT FROM item FOR KEY SHARE; }
step alter	{ INSERT INTO item VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 2; }
step swell	{ UPDATE item SET big = repeat('y', 3000); }
step unpin	{ COMMIT; }

session second
step join	{ BEGIN; SELECT FROM item FOR KEY SHARE; }
step leave	{ COMMIT; }

session deleter
step delete	{ DELETE FROM item; }

session sharer
step share	{ SELECT id FROM item FOR SHARE SKIP LOCKED; }
step refer	{ SELECT id FROM item FOR KEY SHARE SKIP LOCKED; }

# A lock that was alone on the row does not pass to the version that its holder makes.
permutation begin upsert pin commit delete share unpin
permutation begin lock move pin commit delete share unpin
permutation begin lock save write pin commit delete share unpin
permutation begin lock write pin commit write delete share unpin
permutation begin lock write pin join commit leave delete share unpin
permutation begin lock write save seize undo pin commit delete share unpin

# Nor does the lock that an update holds while it toasts.
permutation pin toast delete share unpin
permutation pin begin toast join commit leave delete share unpin
permutation pin toast alter join unpin delete share leave
permutation pin lock swell join unpin delete share leave

# One that had company stays, through updates too.
permutation pin lock delete share unpin
permutation begin lock pin commit delete share unpin
permutation pin begin lock write commit delete share unpin
permutation pin begin lock move commit delete share unpin
permutation pin lock write delete share unpin
permutation pin lock toast delete share unpin

# The next locker drops it.
permutation pin lock join leave delete share unpin
permutation pin lock begin toast join commit leave delete share unpin

# FOR UPDATE makes even FOR KEY SHARE queue, unless its version was rolled back too.
permutation begin keep save seize undo delete refer commit
permutation begin keep save write seize undo delete refer share commit
permutation begin keep save toast save seize rewind delete refer commit
