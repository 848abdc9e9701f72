# An extension's own UPDATE, DELETE and upsert (see plain_am/plain_executor.c)
# meet a row that the executor updates in place.

setup
{
  CREATE TABLE plain (id int PRIMARY KEY, k int, n int, CHECK (k + n < 1000));
  INSERT INTO plain VALUES (1, 0, 0), (2, 0, 0);
  CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN RAISE NOTICE '% %: % to %', TG_WHEN, TG_OP, OLD, NEW; RETURN coalesce(NEW, OLD); END $$;
  CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
  CREATE FUNCTION pause(int) RETURNS int LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN $1; END $$;
}
teardown { DROP TABLE plain; DROP FUNCTION report, refuse, pause; }

session core
setup			{ SET session_replication_role = replica; }
step begin		{ BEGIN; }
step hold		{ DO $$ BEGIN PERFORM pg_advisory_xact_lock(1); END $$; }
step change		{ UPDATE plain SET k = k + 1, n = n + 1 WHERE id = 1; }
step enlarge	{ UPDATE plain SET k = 999 WHERE id = 1; }
step share		{ SELECT id FROM plain WHERE id = 1 FOR SHARE; }
step rekey		{ UPDATE plain SET id = 3 WHERE id = 1; }
step remove		{ DELETE FROM plain WHERE id = 1; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session extension
setup			{ LOAD 'plain_am'; RESET ALL; }
step strict		{ SET default_transaction_isolation = 'repeatable read'; }
step early		{ CREATE TRIGGER early BEFORE UPDATE OR DELETE ON plain FOR EACH ROW EXECUTE FUNCTION report(); }
step late		{ CREATE TRIGGER late AFTER UPDATE OR DELETE ON plain FOR EACH ROW EXECUTE FUNCTION report(); }
step veto		{ CREATE TRIGGER veto BEFORE UPDATE ON plain FOR EACH ROW WHEN (NEW.k = 100)
				  EXECUTE FUNCTION refuse(); }
step update_both { UPDATE plain SET k = v.k, n = n + 10 FROM (VALUES (1, 100), (1, 200)) v (id, k)
				  WHERE plain.id = v.id; }
step update		{ UPDATE plain SET n = n + 10; }
step update_paused { UPDATE plain SET n = pause(n) + 10 WHERE id = 1; }
step update_join { UPDATE plain SET n = n + 10 FROM (VALUES (1), (1)) v (id) WHERE plain.id = v.id; }
step update_zero { UPDATE plain SET n = n + 10 FROM (VALUES (1), (1)) v (id) WHERE plain.id = v.id AND n = 0; }
step delete		{ DELETE FROM plain; }
step delete_zero { DELETE FROM plain WHERE n = 0; }
step upsert		{ INSERT INTO plain VALUES (1, 0, 10) ON CONFLICT (id) DO UPDATE SET n = plain.n + excluded.n; }
step ignore		{ INSERT INTO plain VALUES (1, 0, 10) ON CONFLICT DO NOTHING; }
teardown		{ SELECT * FROM plain ORDER BY id; }

permutation late begin change update commit
permutation early late begin change change update commit
permutation late begin change delete commit
permutation early late begin change delete commit
permutation begin change delete_zero commit
permutation begin remove update commit
permutation strict begin change update commit

# The unchanged columns come from the version that was scanned.
permutation begin enlarge update abort
permutation begin hold change update_paused commit

# A row that the recheck or a trigger has rejected is rechecked for the next match too.
permutation begin change update_join commit
permutation begin change update_zero commit
permutation veto begin change update_both commit

# The conflicting version is newer than the snapshot.
permutation late begin change upsert commit
permutation early late begin change upsert commit
permutation strict begin change upsert commit
permutation strict begin change ignore commit
permutation strict begin change ignore abort

# The row changes between the search and the lock.
permutation begin share upsert change commit
permutation begin share upsert rekey commit
permutation begin share upsert remove commit
