# src/test/zheap/plain_am/Makefile

MODULE_big = plain_am
OBJS = plain_am.o plain_executor.o

subdir = src/test/zheap/plain_am
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global
include $(top_srcdir)/contrib/contrib-global.mk
