# src/test/zheap/Makefile

REGRESS = ddl deferred_inserts dense_pages engine_advice inexact_entries new_files own_changes physical plain_callers \
	row_format savepoints shifting_space space stale_ctid storage_engine system_columns toast \
	transition_tids triggers
ISOLATION = changed_keys ctid_recheck index_upkeep lock_rule lock_then_update old_snapshot \
	plain_probes plain_writers recheck retire_order row_locks savepoint_waits serializable \
	skip_locked superseded update_after_abort
TAP_TESTS = 1

REGRESS_OPTS = --temp-config $(top_srcdir)/src/test/zheap/zheap.conf
ISOLATION_OPTS = $(REGRESS_OPTS)
EXTRA_INSTALL = contrib/citext contrib/dblink contrib/test_decoding \
	contrib/pg_buffercache contrib/pg_prewarm contrib/pg_walinspect \
	contrib/amcheck contrib/pg_visibility contrib/pgrowlocks contrib/pgstattuple \
	contrib/zheap_inspect src/test/modules/injection_points \
	contrib/postgres_fdw src/test/zheap/faults src/test/zheap/heap_caller \
	src/test/zheap/plain_am

# A running server would not have zheap as its default engine.
NO_INSTALLCHECK = 1

export enable_injection_points
export with_readline

subdir = src/test/zheap
top_builddir = ../../..
include $(top_builddir)/src/Makefile.global
include $(top_srcdir)/contrib/contrib-global.mk
