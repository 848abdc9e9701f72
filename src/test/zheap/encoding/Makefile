# src/test/zheap/encoding/Makefile

# The program needs no server.
NO_TEMP_INSTALL = 1

subdir = src/test/zheap/encoding
top_builddir = ../../../..
include $(top_builddir)/src/Makefile.global

# These are compiled again, with the sanitizers.
vpath zed_%.c $(top_srcdir)/src/backend/access/zedstore/encoding
vpath pg_%.c $(top_srcdir)/src/common
SOURCES = zed_bounds.c zed_compress.c zed_decimal.c zed_decode.c zed_encode.c zed_integers.c \
	pg_lzcompress.c pg_prng.c \
	columns.c fuzz.c mock_server.c round_trip.c test_encoding.c

SANITIZE = -fsanitize=address,undefined -fno-sanitize-recover=all

all: test_encoding

test_encoding: $(SOURCES) test_encoding.h | submake-libpgport submake-generated-headers
	$(CC) $(CFLAGS) $(SANITIZE) $(CPPFLAGS) $(filter %.c,$^) $(LDFLAGS) $(LDFLAGS_EX) \
		$(filter-out -lpgcommon,$(LIBS)) -o $@$(X)

check: test_encoding
	ASAN_OPTIONS=abort_on_error=1:detect_leaks=0 UBSAN_OPTIONS=abort_on_error=1 ./test_encoding 1 12

clean distclean:
	rm -f test_encoding$(X)
