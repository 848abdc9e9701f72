# src/backend/access/zheap/version/Makefile

subdir = src/backend/access/zheap/version
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zheap_digest.o \
	zheap_history.o \
	zheap_implied.o \
	zheap_rowinfo.o \
	zheap_view.o \
	zheap_viewcache.o \
	zheap_visibility.o \
	zheap_walk.o

include $(top_srcdir)/src/backend/common.mk
