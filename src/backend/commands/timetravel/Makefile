# src/backend/commands/timetravel/Makefile

subdir = src/backend/commands/timetravel
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	past_changes.o \
	past_check.o \
	past_clause.o \
	past_order.o \
	past_path.o \
	past_policy.o \
	past_reverse.o \
	past_scan.o \
	past_takeback.o

include $(top_srcdir)/src/backend/common.mk
