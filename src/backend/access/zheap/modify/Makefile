# src/backend/access/zheap/modify/Makefile

subdir = src/backend/access/zheap/modify
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_batch.o \
	zheap_chunks.o \
	zheap_insert.o \
	zheap_logical.o \
	zheap_place.o \
	zheap_plain.o \
	zheap_space.o \
	zheap_toast.o \
	zheap_update.o

include $(top_srcdir)/src/backend/common.mk
