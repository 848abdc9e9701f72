# contrib/zheap_inspect/Makefile

PGFILEDESC = "zheap_inspect - show zheap pages and undo"
MODULE_big = zheap_inspect
OBJS = \
	$(WIN32RES) \
	inspect_page.o \
	inspect_undo.o

EXTENSION = zheap_inspect
DATA = zheap_inspect--1.0.sql

REGRESS = zheap_inspect
ISOLATION = other_sessions

ifdef USE_PGXS
PG_CONFIG = pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)
else
subdir = contrib/zheap_inspect
top_builddir = ../..
include $(top_builddir)/src/Makefile.global
include $(top_srcdir)/contrib/contrib-global.mk
endif
