# src/backend/access/zheap/scan/Makefile

subdir = src/backend/access/zheap/scan
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_detoast.o \
	zheap_fetch.o \
	zheap_indexfetch.o \
	zheap_scan.o \
	zheap_tupleslot.o

include $(top_srcdir)/src/backend/common.mk
