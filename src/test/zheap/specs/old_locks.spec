# The memory of who has locked which version outlasts no row, and when it is full,
# makes nobody wait who would not otherwise.

setup
{
	CREATE TABLE item (id int PRIMARY KEY, n int, hashed int);
	CREATE INDEX ON item USING hash (hashed);
	INSERT INTO item VALUES (1, 0, 0), (2, 0, 0);
}
teardown { DROP TABLE item; }

session holder
step hold		{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step change		{ UPDATE item SET n = -1 WHERE id = 1; }
step release	{ COMMIT; }

session writer
step begin		{ BEGIN; }
step move		{ UPDATE item SET hashed = 1 WHERE id = 1; }
step write		{ UPDATE item SET n = n + 1 WHERE id = 1; }
step write_new	{ UPDATE item SET n = n + 1 WHERE id = 3; }
step insert		{ INSERT INTO item VALUES (3, 0, 0); }
step vacuum		{ VACUUM (INDEX_CLEANUP on) item; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }
step churn		{ DO $$ BEGIN FOR i IN 1 .. 8 LOOP UPDATE item SET n = i WHERE id = 2; COMMIT; END LOOP; END $$; }

session deleter
step delete		{ DELETE FROM item WHERE id = 1; }
step delete_new	{ DELETE FROM item WHERE id = 3; }

session c1
step in1	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out1	{ COMMIT; }
session c2
step in2	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out2	{ COMMIT; }
session c3
step in3	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out3	{ COMMIT; }
session c4
step in4	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out4	{ COMMIT; }
session c5
step in5	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out5	{ COMMIT; }
session c6
step in6	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out6	{ COMMIT; }
session c7
step in7	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out7	{ COMMIT; }
session c8
step in8	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out8	{ COMMIT; }
session c9
step in9	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out9	{ COMMIT; }
session c10
step in10	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out10	{ COMMIT; }
session c11
step in11	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out11	{ COMMIT; }
session c12
step in12	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out12	{ COMMIT; }
session c13
step in13	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out13	{ COMMIT; }
session c14
step in14	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out14	{ COMMIT; }
session c15
step in15	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out15	{ COMMIT; }
session c16
step in16	{ BEGIN; SELECT FROM item WHERE id = 1 FOR KEY SHARE; }
step out16	{ COMMIT; }

# A new row takes the place that a locked row was to move to.
permutation begin move write hold abort vacuum insert begin write_new delete_new commit release

# The oldest of 17 holders does not queue behind its own waiter.
permutation hold
	in1 in2 in3 in4 in5 in6 in7 in8 in9 in10 in11 in12 in13 in14 in15 in16
	delete move churn change release
	out1 out2 out3 out4 out5 out6 out7 out8 out9 out10 out11 out12 out13 out14 out15 out16
