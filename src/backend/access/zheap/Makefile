# src/backend/access/zheap/Makefile

subdir = src/backend/access/zheap
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_apply.o \
	zheap_buffer.o \
	zheap_census.o \
	zheap_change.o \
	zheap_chunks.o \
	zheap_claim.o \
	zheap_cleaner.o \
	zheap_debts.o \
	zheap_defer.o \
	zheap_detoast.o \
	zheap_entries.o \
	zheap_fetch.o \
	zheap_handler.o \
	zheap_hintable.o \
	zheap_hints.o \
	zheap_history.o \
	zheap_implied.o \
	zheap_indexbuild.o \
	zheap_indexfetch.o \
	zheap_insert.o \
	zheap_keys.o \
	zheap_lock.o \
	zheap_lockers.o \
	zheap_logical.o \
	zheap_map.o \
	zheap_page.o \
	zheap_pending.o \
	zheap_place.o \
	zheap_plain.o \
	zheap_relcache.o \
	zheap_repay.o \
	zheap_rewrite.o \
	zheap_rollback.o \
	zheap_runs.o \
	zheap_scan.o \
	zheap_slots.o \
	zheap_space.o \
	zheap_toast.o \
	zheap_tpd.o \
	zheap_truncate.o \
	zheap_tuple.o \
	zheap_tupleslot.o \
	zheap_undo.o \
	zheap_update.o \
	zheap_vacuum.o \
	zheap_versions.o \
	zheap_view.o \
	zheap_xlog.o

include $(top_srcdir)/src/backend/common.mk
