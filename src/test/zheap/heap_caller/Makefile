# src/test/zheap/heap_caller/Makefile

MODULES = heap_caller

subdir = src/test/zheap/heap_caller
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global
include $(top_srcdir)/contrib/contrib-global.mk
