# src/backend/access/undo/Makefile

subdir = src/backend/access/undo
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

SUBDIRS = horizon past rollback storage

OBJS = \
	undo_recovery.o \
	undo_views.o \
	undo_worker.o

include $(top_srcdir)/src/backend/common.mk
