# src/backend/access/zheap/lock/Makefile

subdir = src/backend/access/zheap/lock
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_claim.o \
	zheap_lock.o \
	zheap_lockers.o

include $(top_srcdir)/src/backend/common.mk
