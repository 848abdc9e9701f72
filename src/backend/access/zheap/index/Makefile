# src/backend/access/zheap/index/Makefile

subdir = src/backend/access/zheap/index
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_entrycheck.o \
	zheap_keys.o \
	zheap_recomputable.o \
	zheap_relcache.o \
	zheap_sieve.o \
	zheap_spans.o

include $(top_srcdir)/src/backend/common.mk
