# FOR KEY SHARE from an old snapshot, on a row that was locked FOR UPDATE and then
# updated without a change of key.

setup		{ CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item VALUES (1, 0); }
teardown	{ DROP TABLE item; }

session reader
setup			{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM item; }
step key_share	{ SELECT * FROM item FOR KEY SHARE; }
teardown		{ ROLLBACK; }

session other
step earlier	{ UPDATE item SET n = 1; }
step hold		{ BEGIN; SELECT FROM item FOR KEY SHARE; }
step let_go		{ ROLLBACK; }

session writer
step begin		{ BEGIN; }
step share		{ SELECT FROM item FOR SHARE; }
step lock		{ SELECT FROM item FOR UPDATE; }
step savepoint	{ SAVEPOINT s; }
step update		{ UPDATE item SET n = 2; }
step commit		{ COMMIT; }

permutation earlier begin lock update commit key_share
permutation begin lock savepoint update commit key_share
permutation earlier begin lock savepoint update commit key_share
permutation earlier begin lock savepoint update key_share commit
permutation earlier hold begin share let_go lock update commit key_share
