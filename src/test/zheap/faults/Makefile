# src/test/zheap/faults/Makefile

MODULES = crash_point damage

subdir = src/test/zheap/faults
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

ifeq ($(PORTNAME),linux)
MODULES += full_disk late_clock
endif

include $(top_srcdir)/contrib/contrib-global.mk
