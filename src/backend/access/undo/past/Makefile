# src/backend/access/undo/past/Makefile

subdir = src/backend/access/undo/past
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	undo_commit.o \
	undo_history.o \
	undo_summary.o

include $(top_srcdir)/src/backend/common.mk
