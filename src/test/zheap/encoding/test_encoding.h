/*-------------------------------------------------------------------------
 *
 * test_encoding.h
 *	  What the files of test_encoding share.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/test_encoding.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TEST_ENCODING_H
#define TEST_ENCODING_H

#include "access/zedstore_encoding.h"

/* test_encoding.c */

#define CHECK(condition) ((condition) ? (void) 0 : fail(#condition, __FILE__, __LINE__))

pg_noreturn extern void fail(const char *what, const char *file, int line);
extern void begin_case(const char *name, uint64 seed);
extern void report(bool ok, const char *format,...) pg_attribute_printf(2, 3);
extern uint64 random_bits(void);
extern int	random_below(int limit);

/* mock_server.c */

/* While this is set, a StringInfo grows by no more than it is asked to. */
extern bool grow_exactly;

extern void free_all_memory(void);
extern char *exact_copy(const char *bytes, Size size, Size padding);

/* columns.c */

/* A type, and a way to make up its values. */
typedef struct ColumnKind
{
	const char *name;
	int			attlen;
	bool		byval;
	ZedOrder	order;
	ZedEncoding encoding;		/* of TYPICAL_ROWS values; 0 if it varies */
	bool		bounded;		/* must every zone with values have bounds? */
	void		(*append) (StringInfo out, const struct ColumnKind *kind, int row);
	int			distinct;		/* if not 0, so many values are repeated */
} ColumnKind;

#define TYPICAL_ROWS		(4 * ZED_VECTOR_ROWS)

typedef enum NullPattern
{
	NULLS_NONE,
	NULLS_FEW,
	NULLS_HALF,
	NULLS_MOST,
	NULLS_RUNS,					/* whole vectors */
	NULLS_ALL,
} NullPattern;

typedef struct Column
{
	const ColumnKind *kind;
	int			number;			/* among the stored columns */
	int			count;
	ZStoredValue *values;
	ZedChunkImage image;
} Column;

extern const ColumnKind column_kinds[];
extern const int ncolumn_kinds;

extern Column make_column(const ColumnKind *kind, int count, NullPattern nulls);
extern void make_integers(int64 *values, int count);
extern void make_bytes(StringInfo out, int size, bool compressible);
extern int	compare_numerics(ZStoredValue a, ZStoredValue b);

/* round_trip.c */
extern void init_decoder(ZedDecoder *decoder);
extern bool open_chunk(ZedDecoder *decoder, const ZedChunk *chunk, const char *data, int column, int count);
extern bool decodes_row(ZedDecoder *decoder, const Column *column, int row);
extern void put_pglz(StringInfo out, const StringInfoData *bytes);
extern void test_round_trips(uint64 first_seed, int nseeds);

/* fuzz.c */
extern void test_mutations(uint64 first_seed, int nseeds);

#endif							/* TEST_ENCODING_H */
