# SERIALIZABLE finds a conflict with the writer that replaced the visible
# version, even when later changes have buried it.

setup
{
  CREATE TABLE shift (id int PRIMARY KEY, staffed bool, n int);
  INSERT INTO shift VALUES (1, true, 0), (2, true, 0), (3, true, 0);
  CREATE PROCEDURE bury() LANGUAGE plpgsql AS $$
  BEGIN
    FOR i IN 1 .. 12 LOOP
      UPDATE shift SET n = i WHERE id = 1;
      COMMIT;
    END LOOP;
  END $$;
}
teardown { DROP TABLE shift; DROP PROCEDURE bury; }

session slow
setup			{ BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off;
				  UPDATE shift SET staffed = false WHERE id = 2; }
step by_index	{ SELECT staffed FROM shift WHERE id = 1; }
step by_bitmap	{ SET LOCAL enable_indexscan = off; SELECT staffed FROM shift WHERE id = 1; }
step by_scan	{ SELECT count(*) FROM shift WHERE staffed; }
step unrelated	{ SELECT staffed FROM shift WHERE id = 3; }
step finish		{ COMMIT; }

session quick
setup			{ BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off;
				  SELECT staffed FROM shift WHERE id = 2; }
step leave		{ UPDATE shift SET staffed = false WHERE id = 1; COMMIT; }
step remove		{ DELETE FROM shift WHERE id = 1; COMMIT; }
step hesitate	{ SAVEPOINT s; DELETE FROM shift WHERE id = 1; ROLLBACK TO s; COMMIT; }

session other
step bury		{ CALL bury(); }

permutation leave bury by_index finish
permutation leave bury by_bitmap finish
permutation leave bury by_scan finish
permutation remove by_index finish
permutation by_index leave finish

# No conflict comes of another row on the page, or of a change rolled back.
permutation leave bury unrelated finish
permutation hesitate by_index finish
