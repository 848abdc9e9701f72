# src/backend/access/zedstore/scan/Makefile

subdir = src/backend/access/zedstore/scan
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zed_ahead.o \
	zed_batch.o \
	zed_fetch.o \
	zed_keys.o \
	zed_scan.o \
	zed_vector.o

include $(top_srcdir)/src/backend/common.mk
