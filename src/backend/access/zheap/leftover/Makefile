# src/backend/access/zheap/leftover/Makefile

subdir = src/backend/access/zheap/leftover
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_entries.o \
	zheap_receipts.o \
	zheap_worklist.o

include $(top_srcdir)/src/backend/common.mk
