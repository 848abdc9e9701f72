# Updates of indexed columns: old snapshots, unique checks, foreign keys and SSI.

setup
{
  CREATE TABLE badge (id int PRIMARY KEY, a int UNIQUE, b int, note text, uses int) WITH (autovacuum_enabled = off);
  CREATE UNIQUE INDEX badge_b ON badge ((b + 1)) INCLUDE (note);
  INSERT INTO badge SELECT g, g, g, 'new' FROM generate_series(1, 3) g;
  CREATE TABLE wearer (a int REFERENCES badge (a));
}
teardown { DROP TABLE wearer, badge; }

session old
setup			{ SET enable_seqscan = off; SET enable_bitmapscan = off; }
step o_begin	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1; }
step o_read		{ SELECT id, a FROM badge ORDER BY a DESC; SELECT note, b + 1 FROM badge ORDER BY 2; }
step o_commit	{ COMMIT; }

session one
setup			{ SET enable_seqscan = off; SET enable_bitmapscan = off; }
step a_begin	{ BEGIN; }
step a_serial	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_away		{ UPDATE badge SET a = 11, b = 11, note = 'away' WHERE id = 1; }
step a_back		{ UPDATE badge SET a = 1, b = 1, note = 'back' WHERE id = 1; }
step a_note		{ UPDATE badge SET note = 'noted' WHERE id = 1; }
step a_use		{ UPDATE badge SET uses = 1 WHERE id = 1; }
step a_save		{ SAVEPOINT s; }
step a_undo		{ ROLLBACK TO s; }
step a_two		{ SELECT note FROM badge WHERE a = 2; }
step a_far		{ UPDATE badge SET a = 5000 WHERE id = 1; }
step a_commit	{ COMMIT; }
step a_abort	{ ROLLBACK; }

session two
setup			{ SET enable_seqscan = off; SET enable_bitmapscan = off; }
step b_begin	{ BEGIN; }
step b_serial	{ BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_start	{ SELECT 1; }
step b_take_a	{ UPDATE badge SET a = 1 WHERE id = 2; }
step b_take_b	{ UPDATE badge SET b = 1 WHERE id = 2; }
step b_take_new	{ UPDATE badge SET b = 11 WHERE id = 2; }
step b_upsert	{ INSERT INTO badge VALUES (4, 1, 4) ON CONFLICT (a) DO UPDATE SET note = 'hit' RETURNING id, note; }
step b_wear		{ INSERT INTO wearer VALUES (1); }
step b_one		{ SELECT note FROM badge WHERE a = 1; }
step b_down		{ SELECT id, a FROM badge WHERE a < 500 ORDER BY a DESC; }
step b_low		{ SELECT id, a FROM badge WHERE a BETWEEN 100 AND 500; }
step b_high		{ SELECT id, a FROM badge WHERE a > 1200 ORDER BY a; }
step b_use		{ UPDATE badge SET uses = 1 WHERE id = 2; }
step b_commit	{ COMMIT; }

session upkeep
step vacuum		{ VACUUM badge; }
step reindex	{ REINDEX TABLE badge; }
step cluster	{ CLUSTER badge USING badge_a_key; }
step churn		{ DO $$ BEGIN FOR i IN 101 .. 1600 LOOP UPDATE badge SET a = i WHERE id = 1; END LOOP; END $$; }
step c_take_b	{ UPDATE badge SET b = 1 WHERE id = 3; }

# An old snapshot finds its versions under their keys.
permutation o_begin o_read a_away vacuum o_read a_back vacuum o_read o_commit vacuum o_read
permutation o_begin a_away reindex a_back a_away o_read o_commit o_read
permutation a_note o_begin a_away cluster vacuum o_read o_commit vacuum o_read

# A unique check waits for the key's old owner, and for its new one.
permutation a_begin a_away b_take_a a_commit o_read
permutation a_begin a_away b_take_b a_abort o_read
permutation a_begin a_away b_take_new a_commit o_read
permutation a_begin a_away a_save a_back b_take_new a_undo a_commit o_read
permutation a_begin a_save a_away b_take_new a_undo a_commit o_read

# It does not wait for a row that has had the key.
permutation o_begin a_away a_begin a_note b_take_a b_take_b a_commit o_commit o_read

# Nor for one that is getting it back, but is held up at an earlier index.
permutation o_begin a_away b_begin b_take_a a_back c_take_b b_commit o_commit o_read

# ON CONFLICT and foreign keys
permutation a_begin a_away b_upsert a_commit o_read
permutation a_begin a_away b_upsert a_abort o_read
permutation a_begin a_away b_wear a_commit
permutation b_begin b_wear a_away b_commit

# A stale entry is no read of its row.  A key that comes back is a conflict.
permutation o_begin a_away a_serial b_serial a_two b_one a_use b_use a_commit b_commit o_commit
permutation o_begin a_away a_serial b_serial a_two a_back b_one b_use a_commit b_commit o_commit
permutation o_begin a_away a_serial b_serial a_two b_one a_back b_use a_commit b_commit o_commit

# Behind very many stale entries, a reader still finds its version, and whoever
# gave the row a key, before or after the page was cached.
permutation b_serial b_start churn b_down b_commit
permutation b_serial b_start churn a_serial a_two a_far b_high b_use a_commit b_commit
permutation b_serial b_start churn b_low a_serial a_two a_far b_high b_use a_commit b_commit
permutation b_serial b_start churn b_low a_serial a_two a_far b_use a_commit b_commit
