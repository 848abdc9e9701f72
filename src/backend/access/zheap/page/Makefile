# src/backend/access/zheap/page/Makefile

subdir = src/backend/access/zheap/page
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_apply.o \
	zheap_buffer.o \
	zheap_change.o \
	zheap_fsm.o \
	zheap_page.o \
	zheap_revert.o \
	zheap_rollback.o \
	zheap_sweep.o \
	zheap_tpd.o \
	zheap_undo.o \
	zheap_write.o \
	zheap_xlog.o

include $(top_srcdir)/src/backend/common.mk
