# src/backend/access/zedstore/pack/Makefile

subdir = src/backend/access/zedstore/pack
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zed_load.o \
	zed_pack.o \
	zed_publish.o \
	zed_run.o \
	zed_shrink.o \
	zed_unpack.o \
	zed_vacuum.o

include $(top_srcdir)/src/backend/common.mk
