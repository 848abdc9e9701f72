# Those who wait for one version of a row go in turn, and hold up nobody else.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, n int, hashed int);
	CREATE INDEX ON item USING hash (hashed);
	INSERT INTO item VALUES (1, 0, 0);
}
teardown { DROP TABLE item; }

session sharer
step share		{ BEGIN; SELECT n FROM item FOR KEY SHARE; }
step unshare	{ COMMIT; }
step look		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT n FROM item; }
step reshare	{ SELECT n FROM item FOR KEY SHARE; }
step insist		{ SELECT n FROM item FOR UPDATE; }
step change		{ UPDATE item SET n = -1; }
step seize		{ SELECT n FROM item FOR UPDATE NOWAIT; }

session writer
step begin		{ BEGIN; }
step save		{ SAVEPOINT s; }
step write		{ UPDATE item SET n = n + 1; }
step move		{ UPDATE item SET hashed = 1; }
step move_on	{ UPDATE item SET hashed = 2; }
step rekey		{ UPDATE item SET id = 2; }
step remove		{ DELETE FROM item; }
step hold		{ BEGIN; SELECT n FROM item FOR UPDATE; }
step undo		{ ROLLBACK TO s; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }
step churn
{
	DO $$ BEGIN
		FOR i IN 1 .. 40 LOOP
			BEGIN
				PERFORM FROM item FOR NO KEY UPDATE;
				UPDATE item SET n = n + 1;
			EXCEPTION WHEN division_by_zero THEN
			END;
			COMMIT;
		END LOOP;
	END $$;
}

session deleter
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT n FROM item; }
step delete		{ DELETE FROM item RETURNING n; }
step pin		{ SELECT n FROM item FOR KEY SHARE; }
step grab		{ SELECT n FROM item FOR UPDATE; }
step start		{ BEGIN; }
step number		{ SELECT FROM pg_current_xact_id(); }
step numbered	{ SELECT pg_current_xact_id_if_assigned() IS NOT NULL AS has_xid; }
step snatch		{ SELECT n FROM item FOR UPDATE NOWAIT; }
step skip		{ SELECT n FROM item FOR UPDATE SKIP LOCKED; }
step finish		{ COMMIT; }

session latecomer
step add		{ UPDATE item SET n = n + 10 RETURNING n; }
step lock		{ BEGIN; SELECT n FROM item FOR UPDATE; }
step guard		{ BEGIN; SELECT n FROM item FOR KEY SHARE; }
step unlock		{ COMMIT; }
step enter		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT; }
step enroll		{ BEGIN; SELECT FROM pg_current_xact_id(); }
step join		{ SELECT n FROM item FOR KEY SHARE; }
step crowd
{
	DO $$ BEGIN
		FOR i IN 1 .. 12 LOOP
			BEGIN
				PERFORM FROM item FOR KEY SHARE;
			EXCEPTION WHEN division_by_zero THEN
			END;
		END LOOP;
	END $$;
}

session hasty
step begin_old	{ BEGIN; SELECT FROM pg_current_xact_id(); }
step write_old	{ UPDATE item SET n = n + 1; COMMIT; }
step try		{ SELECT n FROM item FOR UPDATE NOWAIT; }
step peek		{ SELECT n FROM item FOR KEY SHARE SKIP LOCKED; }
step queues		{ SELECT tuple < 1024 AS plain FROM pg_locks WHERE locktype = 'tuple' AND relation = 'item'::regclass; }

# An update stays behind a delete, though it does not mind the key share lock.
permutation share begin write delete add(delete) abort unshare
permutation share begin save write delete add(delete) undo commit unshare
permutation share delete begin write add(delete) abort unshare

# But not if it wants a later version than the delete.
permutation share delete write begin write add commit unshare

# A wait that has failed leaves no queue in use.
permutation begin write try commit hold add queues commit

# After waiting for an update, the first lock gets the new version, and the
# second waits for that before it fails.
permutation snapshot begin write lock grab commit unlock finish
permutation snapshot begin move lock grab commit unlock finish
permutation snapshot begin rekey lock pin commit unlock finish

# But no lock becomes exclusive while another's key share lock lasts.
permutation start pin share grab write guard unshare peek unlock finish

# A key share lock that finds the row gone holds up nobody.
permutation begin move remove delete share(delete) commit unshare

# Nobody who locked a later version after us delays our failure.
permutation snapshot pin write share write grab unshare finish

# Finished transactions do not crowd out the memory of who holds which version.
permutation snapshot share churn delete unshare finish

# The holder of a version that has moved does not queue behind its own waiter.
permutation look reshare delete move move_on change unshare
permutation look snapshot move reshare delete change unshare finish
permutation look snapshot move reshare delete seize unshare finish

# A key share lock that waits for a later version holds those in between,
permutation look write snapshot write begin remove reshare delete abort unshare finish
# but not yet the one that it started from.
permutation look snapshot write write begin remove reshare delete abort unshare finish
# It may also wait there for a mere lock.
permutation look write snapshot write hold reshare delete abort unshare finish

# A lock that has followed a move counts once against that memory.
permutation look snapshot enter move reshare crowd unlock delete unshare finish

# A lock that was not granted takes no xid.
permutation hold start skip numbered abort skip numbered finish

# So one that waited is junior to one that came later from an older version.
permutation look write snapshot hold pin reshare(pin) abort insist grab unshare finish

# A lock passes over the versions that it held before their updaters began.
permutation enroll snapshot number write write pin join grab unlock finish
permutation enroll snapshot number move move_on pin join grab unlock finish
permutation enroll snapshot number pin write write write write join grab unlock finish
# It stops at an updater that began before it.
permutation begin_old enroll snapshot number pin write write write_old write join grab unlock finish

# After a wait it fails on the next version, before it sees a new locker of its own.
permutation look snapshot enter write reshare write grab join unshare unlock finish

# If it gets past the later versions, it looks at its own again.
permutation enroll snapshot number look write pin join snatch reshare unlock unshare finish
