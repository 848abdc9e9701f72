
# FOR SYSTEM_TIME AS OF: where it can stand, what it refuses, and who may use it.

use strict;
use warnings FATAL => 'all';

use PastTest qw(expand fails gives mark sql start_past_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_past_node('main');

sql('CREATE ROLE keeper; CREATE ROLE clerk; CREATE ROLE auditor IN ROLE pg_read_past; GRANT ALL ON SCHEMA public TO PUBLIC');

sub in_queries
{
	my ($engine) = @_;

	sql(q{CREATE TABLE t (id int PRIMARY KEY, n int, label text);
		INSERT INTO t SELECT g, g, 'row ' || g FROM generate_series(1, 20000) g; ANALYZE t});
	my $loaded = mark();
	sql(q{UPDATE t SET n = 0 WHERE id <= 100; DELETE FROM t WHERE id > 19000;
		INSERT INTO t VALUES (0, 0, 'new'); UPDATE t SET id = -7 WHERE id = 7; VACUUM t});
	my $sum = '20000|200010000';

	gives('SELECT count(*), sum(n) FROM t AS OF :t', $sum, "$engine: a scan");
	gives('SELECT o.* FROM t AS OF :t AS o WHERE id IN (-7, 0, 7, 20000) ORDER BY id', '7|7|row 7 20000|20000|row 20000', 'an index scan');
	gives('SELECT min(id), max(id) FROM t AS OF :t o', '1|20000', 'the ends of an index');
	gives('SELECT a FROM t AS OF :t AS o (a) ORDER BY a DESC LIMIT 2', '20000 19999', 'its order');
	gives('SELECT count(*) FROM t AS OF :t WHERE 1 / n >= 0', 20000, 'conditions do not meet later rows');
	gives('SELECT count(*) FROM t AS OF :t WHERE id = 7::int8 AND label = \'row 7\'::varchar', 1, 'keys of other types');
	gives('SELECT count(*) FROM t AS OF :t WHERE id = (SELECT NULL::int)', 0, 'a null key');
	like(sql('EXPLAIN SELECT * FROM t AS OF :t WHERE id = 7'), qr/Custom Scan \(AsOf\) on t.*As Of: .*Index Scan using t_pkey/, 'a lookup uses the index');
	gives("SET enable_$_->[0] = off; SET enable_$_->[1] = off; SELECT count(*) FROM t JOIN t AS OF :t AS o USING (id) WHERE o.n <> t.n",
		99, "a join with the present, without $_->[0] and $_->[1]")
	  for [qw(hashjoin mergejoin)], [qw(nestloop mergejoin)], [qw(nestloop hashjoin)];
	gives("SELECT count(*), sum(n) FROM unnest(ARRAY[1, 98, NULL, 18999, 20000, 30000]) g JOIN t AS OF :t AS o ON $_->[0]", $_->[1], "a join on $_->[0]")
	  for [ 'id BETWEEN g AND g + 2', '10|77303' ], [ 'g < id AND g + 2::int8 > id', '3|19101' ], [ "label > 'row ' || g AND label < 'row ' || g || '00'", '2|990' ];
	gives("SELECT (SELECT n FROM t AS OF at WHERE id = 5) FROM unnest(ARRAY[:t, now(), :t]) at", '5 0 5', 'a time for each outer row');
	gives("SELECT n FROM unnest(ARRAY[:t, now()]) at, LATERAL (SELECT * FROM t AS OF at) o WHERE id = 5", '5 0', 'and through LATERAL');
	gives('SELECT n FROM t AS OF (SELECT :t FROM t WHERE id = 0) WHERE id = 5', 5, 'a time from a subquery');
	gives('SET plan_cache_mode = force_generic_plan; PREPARE q (timestamptz, int) AS SELECT n FROM t AS OF $1 WHERE id = $2;
		EXECUTE q(:t, 5); EXECUTE q(now(), 5); EXECUTE q(:t, 6)', '5 0 6', 'parameters');
	gives('BEGIN; INSERT INTO t VALUES (-1, 9); DELETE FROM t WHERE id = 200;
		SELECT count(*) FROM t AS OF now() WHERE id IN (-1, 200);
		SELECT n FROM t AS OF :t WHERE id = (SELECT n FROM t WHERE id = -1);
		SELECT o.n FROM t, t AS OF :t AS o WHERE t.id = -1 AND o.id = (SELECT i.n FROM t i WHERE i.id = t.id)',
		'1 9 9', 'own changes are not in the past, but subqueries see them');
	gives('BEGIN; DECLARE c SCROLL CURSOR FOR SELECT n FROM t AS OF :t WHERE id = 5; FETCH c; MOVE c; FETCH PRIOR FROM c', '5 5', 'a cursor');
	gives('SET debug_parallel_query = on; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;
		SELECT count(*) FROM t JOIN t AS OF :t AS o USING (id)', 18999, 'beside a parallel scan');
	gives('SET maintenance_work_mem = 64; SELECT count(*), sum(n) FROM t AS OF :t; SELECT n FROM t AS OF :t WHERE id = 19500', "$sum 19500", 'with little memory');

	gives('BEGIN; UPDATE t SET n = o.n FROM t AS OF :t AS o WHERE o.id = t.id AND o.n <> t.n;
		INSERT INTO t SELECT * FROM t AS OF :t WHERE id > 19500;
		MERGE INTO t USING t AS OF :t AS o ON o.id = t.id WHEN NOT MATCHED THEN INSERT VALUES (o.*) WHEN NOT MATCHED BY SOURCE THEN DELETE;
		SELECT count(*), sum(n) FROM t', $sum, 'as the source of UPDATE, INSERT and MERGE');
	gives('CREATE VIEW v AS SELECT o.id, n FROM ONLY t AS OF :t AS o; CREATE VIEW w AS SELECT * FROM t WHERE id IN (SELECT n FROM t);
		SELECT count(*), sum(n) FROM v; SELECT count(*), sum(n) FROM w AS OF :t', "$sum $sum", 'in a view, and on one');
	gives('CREATE VIEW again AS ' . sql("SELECT pg_get_viewdef('v')") . ' SELECT count(*), sum(n) FROM again', $sum, 'its definition can be read back');

	gives('CREATE TABLE asked (at timestamptz); CREATE RULE answer AS ON INSERT TO asked DO INSTEAD SELECT n FROM t AS OF new.at WHERE id = 5;
		INSERT INTO asked VALUES (:t), (:t); DROP TABLE asked', '5 5', "a time from a rule's row");

	# The session keeps what it has found, and must add to that.
	my $session = $node->background_psql('postgres');
	my $query = expand('SELECT count(*), sum(n) FROM t AS OF :t; SELECT n FROM t AS OF :t WHERE id = 300');

	$session->query_safe("BEGIN ISOLATION LEVEL REPEATABLE READ; $query");
	sql('UPDATE t SET n = n - 1 WHERE id < 400');
	is($session->query_safe($query), "$sum\n300", 'later changes change nothing');
	is($session->query_safe(expand('SELECT n FROM t AS OF ' . mark() . ' WHERE id = 300; COMMIT')), 299, "a time after the transaction's snapshot");

	# A recheck must keep the old row that the update has joined.
	$session->query_safe('BEGIN; UPDATE t SET label = NULL WHERE id = 5');
	my $waiter = $node->background_psql('postgres');
	$waiter->query_until(qr/sent/, "\\echo sent\n" . expand("UPDATE t SET n = o.n FROM t AS OF $loaded AS o WHERE o.id = t.id AND t.id = 5;\n"));
	$node->poll_query_until('postgres', 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted');
	$session->query_safe('COMMIT');
	is($waiter->query_safe('SELECT * FROM t WHERE id = 5'), '5|5|', 'an update that has had to wait');
	$_->quit for $session, $waiter;

	$node->stop('immediate');
	$node->start;
	gives("SELECT count(*), sum(n) FROM t AS OF $loaded", $sum, 'after a crash');
	fails('SELECT FROM t AS OF :t FOR UPDATE', 'FOR UPDATE cannot be applied', 'old rows cannot be locked');
	fails('BEGIN; DECLARE c CURSOR FOR SELECT FROM t AS OF :t; MOVE c; DELETE FROM t WHERE CURRENT OF c', 'not a simply updatable scan', 'nor be changed through a cursor');
	fails('DELETE FROM v', 'AS OF are not automatically updatable', 'or a view');
	sql('DROP TABLE t CASCADE');
	return;
}

sub across_ddl
{
	my ($engine) = @_;
	my $big = q{(SELECT string_agg(md5(g::text), '') FROM generate_series(1, 9000) g)};

	sql("CREATE TABLE t (id int, gone text, big text, twice int GENERATED ALWAYS AS (id * 2));
		INSERT INTO t VALUES (1, $big, $big), (1, $big, repeat('x', 900000)), (NULL, NULL, $big), (-1, NULL, NULL)");
	my $digest = sql('SELECT md5(string_agg(big, \'\' ORDER BY big)) FROM t');
	mark();
	sql('UPDATE t SET id = 2 WHERE id IS NULL; DELETE FROM t WHERE id < 2; VACUUM t; CREATE TABLE u (id int PRIMARY KEY);
		ALTER TABLE t DROP gone, ADD added int DEFAULT 7, ADD PRIMARY KEY (id), ADD CHECK (id > 0)');
	gives("SELECT md5(string_agg(big, '' ORDER BY big)) FROM t AS OF :t", $digest, "$engine: large values");
	gives('SELECT sum(length(o::text)) > 1400000, sum(added), sum(twice) FROM t AS OF :t AS o', 't|28|2', 'added, dropped and virtual columns');
	gives('SET constraint_exclusion = on; SELECT count(*) FROM t AS OF :t WHERE id IS NULL; SELECT count(*) FROM t AS OF :t WHERE id < 0;
		SELECT count(*) FROM (VALUES (1)) v (id) LEFT JOIN t AS OF :t AS o USING (id)', '1 1 2', 'later constraints are not assumed');
	fails('SELECT big FROM t AS OF :t GROUP BY id', 'must appear in the GROUP BY', 'nor is a later key');
	fails('SELECT FROM u AS OF :t', '"u" begins at .*created', 'a table that was created later');

	for my $command ('TRUNCATE t', 'VACUUM FULL t', 'CLUSTER t USING t_pkey', 'ALTER TABLE t ALTER added TYPE int8',
		'ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED')
	{
		sql('INSERT INTO t VALUES (3) ON CONFLICT DO NOTHING');
		mark();
		sql($command);
		fails('SELECT FROM t AS OF :t', '"t" begins at .*rewritten', "before $command");
		mark();
		my $count = sql('SELECT count(*) FROM t');
		gives('DELETE FROM t; SELECT count(*) FROM t AS OF :t', $count, 'after it');
	}
	fails('BEGIN; TRUNCATE t; SELECT FROM t AS OF :t', 'begins with the current transaction', 'before our own TRUNCATE');
	gives('BEGIN; SAVEPOINT s; TRUNCATE t; ROLLBACK TO s; SELECT count(*) FROM t AS OF :t; COMMIT; SELECT count(*) FROM t AS OF :t', '1 1', 'which may be rolled back');
	sql('DROP TABLE t, u');
	return;
}

sub with_children
{
	my ($engine) = @_;

	sql('CREATE TABLE p (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
		CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (1000);
		CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (1000) TO (9000) PARTITION BY RANGE (id);
		CREATE TABLE p21 PARTITION OF p2 FOR VALUES FROM (1000) TO (9000);
		INSERT INTO p SELECT g, g FROM generate_series(1, 5000) g; ANALYZE p;
		CREATE TABLE mother (id int); CREATE TABLE child (n int) INHERITS (mother); INSERT INTO child VALUES (1, 2)');
	mark();
	sql('CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (9000) TO (99000); UPDATE p SET id = id + 9000 WHERE id % 2 = 0; DELETE FROM mother');
	gives('SET enable_partitionwise_aggregate = on; SET enable_partitionwise_join = on; SELECT count(*), max(id) FROM p AS OF :t;
		SELECT count(*) FROM (SELECT id FROM p JOIN p AS OF :t AS o USING (id) GROUP BY id) s;
		SELECT tableoid::regclass FROM p AS OF :t WHERE id = (SELECT 2); SELECT count(*) FROM ONLY p AS OF :t', '5000|5000 2500 p1 0', "$engine: partitions");
	like(sql('EXPLAIN SELECT * FROM generate_series(1, 2) id JOIN p AS OF :t AS o USING (id)'), qr/Nested Loop.*Index Scan using p21_pkey/, 'a join can look them up');
	gives('SELECT * FROM mother AS OF :t; SELECT * FROM ONLY mother AS OF :t', 1, 'inheritance');

	sql('DROP TABLE p21, child');
	fails("SELECT FROM $_", 'lost a partition', "no answer from $_") for 'p AS OF :t', 'p AS OF :t LIMIT 1', 'p AS OF :t WHERE id = 2000', 'mother AS OF :t';
	for my $command ('ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY', 'ALTER TABLE p ATTACH PARTITION p1 DEFAULT',
		'CREATE TABLE p4 PARTITION OF p FOR VALUES FROM (-9) TO (0)')
	{
		mark();
		sql($command);
		fails('SELECT FROM p AS OF :t', 'lost a partition', "nor after $command");
	}
	sql('CREATE TABLE sub (LIKE p) PARTITION BY RANGE (id); CREATE TABLE sub1 PARTITION OF sub FOR VALUES FROM (-20) TO (-10);
		CREATE TABLE sub2 PARTITION OF sub DEFAULT; INSERT INTO sub VALUES (-15), (50)');
	mark();
	gives('DELETE FROM sub; ALTER TABLE p ATTACH PARTITION sub FOR VALUES FROM (-20) TO (-10); SELECT count(*) FROM sub AS OF :t WHERE id >= -20',
		2, "a later parent's bounds are not assumed");
	sql('DROP TABLE p, mother');
	return;
}

for my $engine (qw(zheap zedstore))
{
	sql("ALTER DATABASE postgres SET storage_engine = $engine");
	$_->($engine) for \&in_queries, \&across_ddl, \&with_children;
}

sql('CREATE TABLE t (id int); CREATE TABLE h (id int) USING heap; CREATE UNLOGGED TABLE u (id int); CREATE SEQUENCE s');
mark();
fails("SELECT FROM $_->[0]", $_->[1], "refused: $_->[0]")
  for (
	[ "t AS OF now() + '1 s'", 'is in the future' ],
	[ "t AS OF now() - interval '1 h'", 'the oldest time that is kept is \d{4}-' ],
	[ 't AS OF NULL', 'must not be null' ],
	[ 't AS OF 1', 'must be type timestamp with time zone' ],
	[ 't AS OF clock_timestamp()', 'must not be volatile' ],
	[ 't AS OF unnest(ARRAY[now()])', 'return a set' ],
	[ 'h AS OF :t', 'keeps no past.*heap' ],
	[ 'u AS OF :t', 'keeps no past.*unlogged' ],
	[ 's AS OF :t', 'has no past' ],
	[ '(WITH w AS (SELECT) SELECT FROM w AS OF :t) s', 'only be applied to tables and views' ]);

gives(q{CREATE TABLE system_time AS SELECT 2 AS system_time;
	SELECT substring('abc' FOR system_time), substring('abc' FOR system_time + 1) FROM system_time system_time FOR UPDATE;
	SELECT count(*) FROM t for /* no keyword */ System_Time as of now()}, 'ab|abc 0', 'system_time is still a name');

sql(q{SET ROLE keeper; CREATE TABLE secret (who name, what text); INSERT INTO secret VALUES ('auditor', 'a'), ('other', 'b');
	CREATE VIEW window_on AS TABLE secret; GRANT SELECT ON window_on TO clerk; GRANT SELECT (who) ON secret TO clerk});
mark();
sql('DELETE FROM secret');
gives('SET ROLE keeper; SELECT count(*) FROM secret AS OF :t', 2, 'the owner may read the past');
fails('SET ROLE clerk; SELECT who FROM secret AS OF :t', 'permission denied for the past', 'SELECT is not enough');
fails('SET ROLE clerk; SELECT FROM window_on AS OF :t', 'permission denied for the past', "nor is the owner's view");
fails('SET ROLE auditor; SELECT FROM secret AS OF :t', 'permission denied for table', 'nor pg_read_past');
gives('GRANT SELECT ON secret TO auditor; SET ROLE auditor; SELECT count(*) FROM secret AS OF :t', 2, 'both are');
gives('ALTER TABLE secret ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON secret USING (who = current_user);
	SET ROLE auditor; SELECT what FROM secret AS OF :t', 'a', 'row security applies to old rows');
gives('SET ROLE keeper; CREATE VIEW lent AS SELECT who FROM secret AS OF :t; GRANT SELECT ON lent TO clerk; SET ROLE clerk; SELECT count(*) FROM lent',
	2, 'the owner can lend the past through a view');

done_testing();
