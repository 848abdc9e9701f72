# src/backend/access/zheap/row/Makefile

subdir = src/backend/access/zheap/row
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_delta.o \
	zheap_row.o

include $(top_srcdir)/src/backend/common.mk
