# src/backend/access/zheap/maint/Makefile

subdir = src/backend/access/zheap/maint
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_cleaner.o \
	zheap_fill.o \
	zheap_indexbuild.o \
	zheap_indexclean.o \
	zheap_prune.o \
	zheap_repeat.o \
	zheap_rewrite.o \
	zheap_spool.o \
	zheap_vacuum.o \
	zheap_visit.o

include $(top_srcdir)/src/backend/common.mk
