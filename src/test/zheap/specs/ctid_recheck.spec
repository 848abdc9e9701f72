# In the READ COMMITTED recheck, conditions take an updated row to have another
# ctid.  Results and functions get the real one, and each is evaluated once.

setup
{
  CREATE TABLE job (id int, n int, was tid, note text);
  INSERT INTO job VALUES (1, 0);
  CREATE TABLE chosen AS SELECT ctid AS place FROM job;
  CREATE TABLE shown (place tid);
  CREATE SEQUENCE calls;
  CREATE FUNCTION show(tid) RETURNS bool LANGUAGE plpgsql AS
    $$ BEGIN INSERT INTO shown VALUES ($1); RETURN true; END $$;
  CREATE FUNCTION is_real(tid) RETURNS bool LANGUAGE sql RETURN $1 < '(0,9)';
}
teardown { DROP TABLE job, chosen, shown; DROP SEQUENCE calls; DROP FUNCTION show, is_real; }

session owner
step change		{ BEGIN; UPDATE job SET n = 1; }
step commit		{ COMMIT; }

session batch
setup			{ RESET ALL; }
step hash		{ SET enable_nestloop = off; SET enable_mergejoin = off; }
step merge		{ SET enable_nestloop = off; SET enable_hashjoin = off; }
step loop		{ SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_seqscan = off; }
step store		{ UPDATE job SET was = ctid, note = ctid::text
				  RETURNING n, was = old.ctid AS as_tid, note = old.ctid::text AS as_text; }
step store_join	{ UPDATE job SET was = job.ctid, note = (SELECT ARRAY[job.ctid])::text
				  FROM generate_series(1, 1) g WHERE g = id
				  RETURNING n, was = old.ctid AS as_tid, note = ARRAY[old.ctid]::text AS as_text; }
step lock		{ WITH l AS (SELECT ctid AS place, n, nextval('calls') FROM job FOR UPDATE)
				  SELECT n, nextval, is_real(place) FROM l; }
step lock_sorted { WITH l AS (SELECT ctid AS place, n, nextval('calls') FROM job ORDER BY id FOR UPDATE)
				  SELECT n, nextval, is_real(place) FROM l; }
step pass		{ UPDATE job SET n = n + 10 WHERE show(ctid) RETURNING n; }
step shown		{ SELECT count(*), bool_and(is_real(place)) FROM shown; }
step by_join	{ UPDATE job SET n = n + 10 FROM chosen WHERE job.ctid = place RETURNING n; }
step by_self	{ DELETE FROM job WHERE ctid IN (SELECT ctid FROM job WHERE n = 0) RETURNING n; }
step by_lock	{ SELECT n FROM job, chosen WHERE job.ctid = place FOR UPDATE OF job; }
step by_text	{ DELETE FROM job WHERE ctid::text = '(0,1)' RETURNING n; }
step by_hashed	{ DELETE FROM job WHERE ctid IN (SELECT place FROM chosen) OR n = 5 RETURNING n; }
step by_subplan	{ DELETE FROM job WHERE EXISTS (SELECT FROM chosen WHERE place = job.ctid OFFSET 0) RETURNING n; }
step by_either	{ DELETE FROM job WHERE ctid = '(0,1)' OR n = 1 RETURNING n; }
step by_other	{ DELETE FROM job WHERE ctid <> '(0,7)' RETURNING n; }
step by_least	{ DELETE FROM job WHERE ctid NOT IN (SELECT min(ctid) FROM job GROUP BY id HAVING count(*) > 1)
				  RETURNING n; }
step by_count	{ UPDATE job SET n = n + (SELECT count(o.ctid) FROM job o WHERE o.id = job.id) RETURNING n; }
step by_merge	{ MERGE INTO job USING chosen ON job.ctid = place
				  WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (2, 2)
				  RETURNING merge_action(), id; }

permutation change store commit
permutation hash change store_join commit
permutation merge change store_join commit
permutation change lock commit
permutation change lock_sorted commit
permutation change pass commit shown

permutation hash change by_join commit
permutation merge change by_join commit
permutation loop change by_join commit
permutation hash change by_self commit
permutation merge change by_self commit
permutation loop change by_self commit
permutation change by_lock commit
permutation change by_text commit
permutation change by_hashed commit
permutation change by_subplan commit
permutation change by_either commit
permutation change by_other commit
permutation change by_least commit
permutation change by_count commit
permutation change by_merge commit
