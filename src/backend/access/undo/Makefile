# src/backend/access/undo/Makefile

subdir = src/backend/access/undo
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

SUBDIRS = horizon rollback storage

OBJS = \
	undo_funcs.o \
	undo_stats.o \
	undo_worker.o \
	undo_xlog.o

include $(top_srcdir)/src/backend/common.mk
