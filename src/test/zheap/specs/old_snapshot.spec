# An old snapshot keeps its answers through many commits, new indexes, VACUUM
# and rewrites.

setup
{
  CREATE TABLE well (id int PRIMARY KEY, depth int, note text);
  INSERT INTO well SELECT g, g * 10, repeat('n', 1500) FROM generate_series(1, 4) g;
  CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$
  BEGIN
    FOR i IN 1 .. 40 LOOP
      UPDATE well SET note = i WHERE id = 4;
      COMMIT;
    END LOOP;
  END $$;
}
teardown { DROP TABLE well; DROP PROCEDURE churn; }

session reader
setup			{ BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_seqscan = off; SELECT 1 AS started; }
step look		{ SELECT id, depth, length(note) FROM well ORDER BY id; }
step by_depth	{ SELECT id, depth FROM well WHERE depth IN (10, 11, 20) ORDER BY id; }
step write_same	{ UPDATE well SET depth = 0 WHERE id = 3 RETURNING id; }
step write_stale { UPDATE well SET depth = 0 WHERE id = 1; }
teardown		{ ROLLBACK; }

session writer
step change		{ UPDATE well SET depth = 11 WHERE id = 1; DELETE FROM well WHERE id = 2; }
step refill		{ INSERT INTO well SELECT g, g, repeat('m', 1500) FROM generate_series(5, 8) g; }
step churn		{ CALL churn(); }
step vacuum		{ VACUUM FREEZE well; }
step index		{ CREATE INDEX ON well (depth); }
step brin		{ CREATE INDEX ON well USING brin (depth); }
step reindex	{ REINDEX TABLE well; }
step full		{ VACUUM FULL well; }
step cluster	{ CLUSTER well USING well_pkey; }

permutation change churn vacuum refill look write_same write_stale
permutation change index by_depth
permutation change brin by_depth
permutation change reindex look
permutation change churn full look write_same write_stale
permutation change refill cluster churn full look write_same write_stale
