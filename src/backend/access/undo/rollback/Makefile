# src/backend/access/undo/rollback/Makefile

subdir = src/backend/access/undo/rollback
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	undo_clients.o \
	undo_queue.o \
	undo_rollback.o \
	undo_xact.o

include $(top_srcdir)/src/backend/common.mk
