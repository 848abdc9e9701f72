# Indexes that are built, summarized or read while an update is open

setup
{
  CREATE TABLE probe (id int PRIMARY KEY, heat int) WITH (autovacuum_enabled = off);
  CREATE INDEX probe_brin ON probe USING brin (heat) WITH (pages_per_range = 1);
  INSERT INTO probe VALUES (1, 5), (2, 500);
}
teardown { DROP TABLE probe; }

session writer
setup			{ BEGIN; }
step warm		{ UPDATE probe SET heat = 600 WHERE id = 1; }
step remove		{ DELETE FROM probe WHERE id = 1; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session keeper
setup			{ SET enable_seqscan = off; }
step forget		{ SELECT brin_desummarize_range('probe_brin', 0); }
step summarize	{ SELECT brin_summarize_range('probe_brin', 0); }
step build		{ CREATE INDEX CONCURRENTLY ON probe (heat); }
step vacuum		{ VACUUM probe; }
step find		{ SELECT * FROM probe WHERE heat = 5 UNION ALL SELECT * FROM probe WHERE heat = 600; }
step keys		{ SELECT id FROM probe ORDER BY id; }
step reuse		{ INSERT INTO probe VALUES (1, 0); }
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS started; }
step finish		{ COMMIT; }

session owner
step unindex	{ DROP INDEX probe_brin; }
step hash		{ CREATE INDEX ON probe USING hash (heat); }
step retype		{ ALTER TABLE probe ALTER heat TYPE int; }

# A summary must cover both the open update and what rollback would restore.
permutation forget warm summarize find abort find
permutation forget warm summarize commit find
permutation forget remove summarize abort find

permutation warm build abort find
permutation warm build commit find

# Neither a scan nor VACUUM may give up a row that rollback brings back.
permutation vacuum remove keys vacuum keys abort keys
permutation vacuum remove vacuum commit keys
permutation remove reuse abort
permutation remove reuse commit keys

# An index that is too new for a snapshot stays so when its file is reused.
permutation unindex snapshot warm commit hash retype find finish
