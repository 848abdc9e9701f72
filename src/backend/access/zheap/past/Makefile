# src/backend/access/zheap/past/Makefile

subdir = src/backend/access/zheap/past
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_asof.o \
	zheap_changes.o \
	zheap_oldvalues.o \
	zheap_shelf.o \
	zheap_trail.o

include $(top_srcdir)/src/backend/common.mk
