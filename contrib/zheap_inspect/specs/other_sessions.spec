# What zheap_inspect shows of other sessions' work

setup
{
	CREATE EXTENSION zheap_inspect;
	CREATE TABLE t (id int, n int) USING zheap WITH (autovacuum_enabled = off);
	CREATE PROCEDURE insert_apart(first int, last int) LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN first..last LOOP
			INSERT INTO t VALUES (i, 0);
			COMMIT;
		END LOOP;
	END $$;
}

teardown
{
	DROP TABLE t;
	DROP PROCEDURE insert_apart;
	DROP EXTENSION zheap_inspect;
}

session writer
step w_temp		{ CREATE TEMPORARY TABLE private_rows USING zheap AS SELECT 1 AS id; }
step w_drop		{ DROP TABLE private_rows; }
step w_insert	{ CALL insert_apart(1, 4); }
step w_delete	{ DELETE FROM t WHERE id = 1; }
step w_more		{ CALL insert_apart(5, 8); }

session inspector
step i_temp		{ SELECT i.lp FROM pg_class, zheap_page_items(oid, 0) i WHERE relname = 'private_rows'; }
step i_begin	{ BEGIN; SELECT pg_current_xact_id() IS NOT NULL AS holds_horizon; }
step i_items	{ SELECT lp, lp_state, writer, writer_slot, deleted FROM zheap_page_items('t', 0); }
step i_slots
{
	SELECT slot, kind, type, flags, u.previous IS NOT NULL AS has_previous
	FROM zheap_page_slots('t', 0) LEFT JOIN undo_records() u ON address = undo
	ORDER BY slot, kind, type;
}
step i_commit	{ COMMIT; }

permutation w_temp i_temp w_drop

# The fifth and the ninth transaction each retire four slots.
permutation i_begin w_insert w_delete w_more i_items i_slots i_commit
