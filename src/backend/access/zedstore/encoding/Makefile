# src/backend/access/zedstore/encoding/Makefile

subdir = src/backend/access/zedstore/encoding
top_builddir = ../../../../..
include $(top_builddir)/src/Makefile.global

OBJS = \
	zed_bounds.o \
	zed_compress.o \
	zed_decimal.o \
	zed_decode.o \
	zed_encode.o \
	zed_integers.o

include $(top_srcdir)/src/backend/common.mk
