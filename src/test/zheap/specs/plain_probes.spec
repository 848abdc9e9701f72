# An extension (see plain_am/plain_am.c) holds a TID while the row is updated in place.

setup
{
  CREATE TABLE item (id int PRIMARY KEY, k int, n int);
  INSERT INTO item VALUES (1, 0, 0), (2, 0, 0);
  CREATE FUNCTION plain_probe(regclass, int, text, text) RETURNS text LANGUAGE c STRICT AS 'plain_am';
  CREATE FUNCTION plain_write(regclass, int, text, text, text, text) RETURNS text LANGUAGE c STRICT AS 'plain_am';
  CREATE FUNCTION plain_lock_all(regclass, text) RETURNS int LANGUAGE c STRICT AS 'plain_am';
  CREATE FUNCTION pause() RETURNS text LANGUAGE sql RETURN 'SELECT pg_advisory_xact_lock_shared(1)';
}
teardown { DROP TABLE item; DROP FUNCTION plain_probe, plain_write, plain_lock_all, pause; }

session gate
step close		{ BEGIN; DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step open		{ COMMIT; }

session core
step begin		{ BEGIN; }
step change		{ UPDATE item SET n = n + 10; }
step remove		{ DELETE FROM item WHERE id = 1; }
step add		{ INSERT INTO item VALUES (3, 0, 0); }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session extension
step probe		{ SELECT plain_probe('item', 1, 'active', pause()); }
step probe_new	{ SELECT plain_probe('item', 3, 'dirty', pause()); }
step probe_late	{ SELECT plain_probe('item', 1, 'latest', '') FROM pg_advisory_xact_lock_shared(1); }
step update		{ SELECT plain_write('item', 1, 'active', 'update', '', pause()); }
step delete		{ SELECT plain_write('item', 1, 'dirty', 'delete', '', pause()); }
step follow		{ SELECT plain_write('item', 1, 'active', 'follow', '', pause()); }
step late_writes { SELECT plain_write('item', id, finder, action, pause(), '')
				  FROM (VALUES (1, 'latest', 'update'), (2, 'replica', 'update')) v (id, finder, action); }
step late_execs	{ SELECT plain_write('item', id, finder, action, pause(), '')
				  FROM (VALUES (1, 'dirty', 'exec update'), (2, 'replica', 'exec delete')) v (id, finder, action); }
step lock_all	{ SELECT plain_lock_all('item', pause()); }
step look		{ SELECT * FROM item ORDER BY id; }

permutation close probe change open
permutation close probe change remove open
permutation close probe begin change open abort
permutation close probe begin change abort open
permutation close begin add probe_new open abort
permutation close begin add probe_new commit open
permutation close begin add probe_new abort open
permutation close probe_late change open

# The version that was found has been replaced.
permutation close update change open look
permutation close delete change open look
permutation close follow change change open look
permutation close lock_all change open look

# It is newer than the snapshot that is passed along.
permutation close late_writes change open look
permutation close late_execs change open look
