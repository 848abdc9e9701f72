# src/backend/access/undo/horizon/Makefile

subdir = src/backend/access/undo/horizon
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	undo_discard.o \
	undo_erase.o \
	undo_giveup.o \
	undo_holders.o \
	undo_horizon.o \
	undo_limit.o \
	undo_retain.o \
	undo_standby.o

include $(top_srcdir)/src/backend/common.mk
