# src/backend/access/undo/storage/Makefile

subdir = src/backend/access/undo/storage
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	undo_append.o \
	undo_clock.o \
	undo_control.o \
	undo_events.o \
	undo_growth.o \
	undo_inventory.o \
	undo_pool.o \
	undo_read.o \
	undo_segment.o \
	undo_tablespace.o

include $(top_srcdir)/src/backend/common.mk
