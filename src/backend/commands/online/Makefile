# src/backend/commands/online/Makefile

subdir = src/backend/commands/online
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	online_apply.o \
	online_choose.o \
	online_copy.o \
	online_progress.o \
	online_rewrite.o \
	online_wait.o

include $(top_srcdir)/src/backend/common.mk
