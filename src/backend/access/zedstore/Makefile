# src/backend/access/zedstore/Makefile

subdir = src/backend/access/zedstore
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

SUBDIRS = encoding file group pack scan

OBJS = \
	zed_handler.o \
	zed_map.o \
	zed_views.o

include $(top_srcdir)/src/backend/common.mk
