# src/backend/executor/vector/Makefile

subdir = src/backend/executor/vector
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	vec_accum.o \
	vec_agg.o \
	vec_arith.o \
	vec_calendar.o \
	vec_compare.o \
	vec_compile.o \
	vec_distinct.o \
	vec_eval.o \
	vec_explain.o \
	vec_filter.o \
	vec_groups.o \
	vec_keys.o \
	vec_like.o \
	vec_logic.o \
	vec_nodes.o \
	vec_scan.o \
	vec_spill.o \
	vec_values.o

include $(top_srcdir)/src/backend/common.mk
