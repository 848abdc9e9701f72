# src/backend/access/zedstore/group/Makefile

subdir = src/backend/access/zedstore/group
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zed_build.o \
	zed_reader.o \
	zed_standin.o \
	zed_store.o

include $(top_srcdir)/src/backend/common.mk
