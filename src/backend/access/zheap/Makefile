# src/backend/access/zheap/Makefile

subdir = src/backend/access/zheap
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

SUBDIRS = index leftover lock maint modify page past row scan version

OBJS = \
	zheap_enable.o \
	zheap_handler.o

include $(top_srcdir)/src/backend/common.mk
