# src/backend/access/zedstore/file/Makefile

subdir = src/backend/access/zedstore/file
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zed_directory.o \
	zed_page.o \
	zed_space.o \
	zed_write.o

include $(top_srcdir)/src/backend/common.mk
