# src/backend/access/zheap/Makefile

subdir = src/backend/access/zheap
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_apply.o \
	zheap_buffer.o \
	zheap_change.o \
	zheap_claim.o \
	zheap_fetch.o \
	zheap_handler.o \
	zheap_history.o \
	zheap_index.o \
	zheap_indexbuild.o \
	zheap_insert.o \
	zheap_lock.o \
	zheap_lockers.o \
	zheap_logical.o \
	zheap_oldlocks.o \
	zheap_page.o \
	zheap_rewrite.o \
	zheap_rollback.o \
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
