# src/backend/access/undo/Makefile

subdir = src/backend/access/undo
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	undo_append.o \
	undo_clients.o \
	undo_control.o \
	undo_discard.o \
	undo_funcs.o \
	undo_giveup.o \
	undo_growth.o \
	undo_holders.o \
	undo_horizon.o \
	undo_inventory.o \
	undo_limit.o \
	undo_queue.o \
	undo_read.o \
	undo_removal.o \
	undo_rollback.o \
	undo_search.o \
	undo_segment.o \
	undo_standby.o \
	undo_stats.o \
	undo_tablespace.o \
	undo_worker.o \
	undo_xact.o \
	undo_xlog.o

include $(top_srcdir)/src/backend/common.mk
