# An old snapshot keeps its answers through many commits, new indexes, VACUUM
# and rewrites.

setup
{
  CREATE TABLE well (id int PRIMARY KEY, depth int, note text);
  INSERT INTO well SELECT g, g * 10, repeat('n', 1500) FROM generate_series(1, 4) g;
  CREATE TABLE spare ();
  CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$
  BEGIN
    FOR i IN 1 .. 40 LOOP
      UPDATE well SET note = i WHERE id = 4;
      COMMIT;
    END LOOP;
  END $$;
}
teardown { DROP TABLE well, spare; DROP PROCEDURE churn; }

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
step deepen		{ UPDATE well SET depth = depth + 1 WHERE id = 1; }
step pass_xid	{ SELECT pg_current_xact_id() IS NOT NULL AS passed; }

# Its xid comes before its snapshot, which therefore counts it as finished.
session early
step early_xid	{ BEGIN ISOLATION LEVEL REPEATABLE READ; LOCK spare; }
step early_look	{ SELECT id, depth FROM well ORDER BY id; }
step early_write { UPDATE well SET depth = 0 WHERE id = 3; }
step early_end	{ ROLLBACK; }

permutation change churn vacuum refill look write_same write_stale
permutation change index by_depth
permutation change brin by_depth
permutation change reindex look
permutation change churn full look write_same write_stale
permutation change refill cluster churn full look write_same write_stale

# Retiring the slots of four writers does not make them visible to the retirer.
permutation full early_xid pass_xid early_look deepen deepen deepen deepen early_write early_look early_end
