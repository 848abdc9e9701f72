# A waiting writer takes the columns that it leaves alone from the version that
# survives, not from the one that was on the page when it arrived.

setup
{
  CREATE TABLE lamp (id int PRIMARY KEY, colour text, watts int CHECK (colour <> 'red' OR watts < 50));
  INSERT INTO lamp VALUES (1, 'white', 10);
}
teardown { DROP TABLE lamp; }

session painter
setup			{ BEGIN; SAVEPOINT s; }
step paint		{ UPDATE lamp SET colour = 'red'; }
step remove		{ DELETE FROM lamp; }
step undo		{ ROLLBACK TO s; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

session fitter
step update		{ UPDATE lamp SET watts = 40 RETURNING old.*, new.*; }
step overload	{ UPDATE lamp SET watts = 60 RETURNING *; }
step merge		{ MERGE INTO lamp USING (SELECT 1 AS k) s ON id = k
				  WHEN MATCHED AND colour = 'white' THEN UPDATE SET watts = 20
				  WHEN MATCHED THEN UPDATE SET watts = 30 RETURNING lamp.*; }
step upsert		{ INSERT INTO lamp VALUES (1, 'blue', 5) ON CONFLICT (id)
				  DO UPDATE SET watts = lamp.watts + 1 RETURNING *; }

permutation paint update abort
permutation paint update undo commit
permutation paint update commit
permutation paint overload abort
permutation paint merge abort
permutation paint merge commit
permutation paint upsert abort
permutation paint upsert commit
permutation remove upsert undo commit
permutation remove upsert commit
