# src/test/zheap/Makefile

REGRESS = ddl dense_pages new_files own_changes physical row_format savepoints \
	storage_engine system_columns toast triggers
ISOLATION = index_upkeep old_snapshot recheck row_locks serializable \
	skip_locked superseded update_after_abort
TAP_TESTS = 1

REGRESS_OPTS = --temp-config $(top_srcdir)/src/test/zheap/zheap.conf
ISOLATION_OPTS = $(REGRESS_OPTS)
EXTRA_INSTALL = contrib/dblink contrib/test_decoding \
	contrib/pg_buffercache contrib/pg_prewarm contrib/pg_walinspect \
	contrib/zheap_inspect src/test/modules/injection_points

# A running server would not have zheap as its default engine.
NO_INSTALLCHECK = 1

export enable_injection_points

subdir = src/test/zheap
top_builddir = ../../..
include $(top_builddir)/src/Makefile.global
include $(top_srcdir)/contrib/contrib-global.mk
