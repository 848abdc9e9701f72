/*-------------------------------------------------------------------------
 *
 * vec_spill.c
 *	  Keeping the rows for which a table of groups has no room.
 *
 * A pass writes them to partitions by their hashes, and each partition is the input of a later
 * pass.  A partition is a tape of records, each with some rows of one batch: a VecRecord, and
 * then for each column its values, nulls and display scales.  Values that are passed by
 * reference are given by their sizes, and follow.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_spill.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "executor/vec_groups.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/datum.h"
#include "utils/logtape.h"
#include "utils/memutils.h"

#define MIN_PARTITIONS		4
#define MAX_PARTITIONS		64

/* Records are read together until their values take this much. */
#define READ_BYTES			(1024 * 1024)

typedef struct VecRecord
{
	int32		count;
	struct VecRecordColumn
	{
		bool		scaled;
		bool		has_nulls;
		uint8		scale;
		int8		display;	/* -1 if each row has its own */
	}			columns[FLEXIBLE_ARRAY_MEMBER];
} VecRecord;

typedef struct VecPartition
{
	LogicalTape *tape;
	int			depth;
} VecPartition;

struct VecSpill
{
	MemoryContext context;		/* has this struct too */
	const VecKey *types;
	int			ncolumns;
	Size		record_size;	/* of the VecRecord */
	LogicalTapeSet *tapes;

	/* This pass's output. */
	int			npartitions;
	LogicalTape *outputs[MAX_PARTITIONS];
	StringInfoData bytes;

	/* Its input, which the first pass lacks, and those of later passes. */
	VecPartition input;
	List	   *waiting;
	VecRecord  *next;			/* has been read; its count is 0 at the end */
	VecRecord  *current;
	VecValues  *vectors;
	VecSpace   *spaces;
	MemoryContext values;
};

/*
 * Make one below the current context, for columns of these types, which must last.  "passes"
 * is a guess at how many it will take.
 */
VecSpill *
vec_create_spill(const VecKey *types, int ncolumns, double passes)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "vector spill", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	VecSpill   *spill = palloc0_object(VecSpill);

	spill->context = context;
	spill->types = types;
	spill->ncolumns = ncolumns;
	spill->record_size = offsetof(VecRecord, columns) + ncolumns * sizeof(struct VecRecordColumn);
	spill->tapes = LogicalTapeSetCreate(true, NULL, -1);
	spill->npartitions = (int) pg_nextpower2_32((uint32) Max(Min(passes * 2, MAX_PARTITIONS), MIN_PARTITIONS));
	initStringInfo(&spill->bytes);
	spill->next = palloc(spill->record_size);
	spill->current = palloc(spill->record_size);
	spill->vectors = palloc_array(VecValues, ncolumns);
	spill->spaces = palloc_array(VecSpace, ncolumns);
	spill->values = BumpContextCreate(context, "vector spill values", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller_context);
	return spill;
}

/* Append room for so many bytes. */
static inline char *
append(StringInfo out, Size size)
{
	enlargeStringInfo(out, (int) size);
	out->len += (int) size;
	return out->data + out->len - size;
}

static void
flush_bytes(VecSpill *spill, LogicalTape *tape)
{
	LogicalTapeWrite(tape, spill->bytes.data, spill->bytes.len);
	resetStringInfo(&spill->bytes);
}

static void
write_column(VecSpill *spill, LogicalTape *tape, const VecKey *type, const VecValues *vector, VecRows rows)
{
	bool		by_reference = !type->byval && vector->form != VEC_SCALED;
	char	   *to = append(&spill->bytes, rows.count * (sizeof(int64) + (vector->nulls != NULL) + (vector->displays != NULL)));

	vec_foreach(row, rows)
	{
		int64		word = !by_reference ? vector->values[row] : vec_is_null(vector, row) ? 0 :
			(int64) datumGetSize(vec_plain_datum(vector, row), false, type->length);

		memcpy(to, &word, sizeof(word));
		to += sizeof(word);
	}
	for (int i = 0; i < rows.count && vector->nulls != NULL; i++)
		*to++ = (char) vector->nulls[rows.at[i]];
	for (int i = 0; i < rows.count && vector->displays != NULL; i++)
		*to++ = (char) vector->displays[rows.at[i]];
	if (!by_reference)
		return;

	flush_bytes(spill, tape);
	vec_foreach(row, rows)
	{
		if (!vec_is_null(vector, row))
			LogicalTapeWrite(tape, DatumGetPointer(vec_plain_datum(vector, row)), datumGetSize(vec_plain_datum(vector, row), false, type->length));
	}
}

static void
write_record(VecSpill *spill, LogicalTape *tape, const VecValues *vectors, VecRows rows)
{
	VecRecord  *record = (VecRecord *) append(&spill->bytes, spill->record_size);

	Assert(rows.count > 0 && rows.count <= VEC_ROWS);
	record->count = rows.count;
	for (int i = 0; i < spill->ncolumns; i++)
	{
		record->columns[i].scaled = vectors[i].form == VEC_SCALED;
		record->columns[i].has_nulls = vectors[i].nulls != NULL;
		record->columns[i].scale = (uint8) vectors[i].scale;
		record->columns[i].display = (int8) (vectors[i].displays != NULL ? -1 : vectors[i].display);
	}
	for (int i = 0; i < spill->ncolumns; i++)
		write_column(spill, tape, &spill->types[i], &vectors[i], rows);
	flush_bytes(spill, tape);
}

/* Keep some rows for a later pass.  Those with the same hash, which goes by row, get the same one. */
void
vec_spill_rows(VecSpill *spill, const VecValues *vectors, VecRows rows, const uint64 *hashes)
{
	MemoryContext caller_context = MemoryContextSwitchTo(spill->context);
	uint16		starts[MAX_PARTITIONS + 1] = {0};
	uint8		partitions[VEC_ROWS];
	uint16		sorted[VEC_ROWS] = {0};
	int			done = 0;

	vec_foreach(row, rows)
	{
		partitions[row] = murmurhash64(hashes[row] + spill->input.depth) & (spill->npartitions - 1);
		starts[partitions[row] + 1]++;
	}
	for (int i = 1; i < spill->npartitions; i++)
		starts[i] += starts[i - 1];
	vec_foreach(row, rows)
		sorted[starts[partitions[row]]++] = (uint16) row;

	for (int i = 0; i < spill->npartitions; done = starts[i++])
	{
		VecRows		part = {starts[i] - done, sorted + done};

		if (part.count == 0)
			continue;
		if (spill->outputs[i] == NULL)
			spill->outputs[i] = LogicalTapeCreate(spill->tapes);
		write_record(spill, spill->outputs[i], vectors, part);
	}
	MemoryContextSwitchTo(caller_context);
}

static void
read_exactly(VecSpill *spill, void *to, Size size)
{
	if (LogicalTapeRead(spill->input.tape, to, size) != size)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg_internal("unexpected end of a temporary file of spilled rows"));
}

static void
read_next_record(VecSpill *spill)
{
	if (LogicalTapeRead(spill->input.tape, &spill->next->count, sizeof(int32)) == 0)
		spill->next->count = 0;
	else
		read_exactly(spill, spill->next->columns, spill->record_size - offsetof(VecRecord, columns));
}

/* End a pass, and begin the next.  Returns false if no rows are left. */
bool
vec_next_partition(VecSpill *spill)
{
	MemoryContext caller_context = MemoryContextSwitchTo(spill->context);

	for (int i = 0; i < spill->npartitions; i++)
	{
		VecPartition *partition;

		if (spill->outputs[i] == NULL)
			continue;
		partition = palloc_object(VecPartition);
		partition->tape = spill->outputs[i];
		partition->depth = spill->input.depth + 1;
		LogicalTapeRewindForRead(partition->tape, BLCKSZ);
		spill->waiting = lappend(spill->waiting, partition);
		spill->outputs[i] = NULL;
	}
	if (spill->input.tape != NULL)
		LogicalTapeClose(spill->input.tape);
	spill->input.tape = NULL;

	if (spill->waiting != NIL)
	{
		spill->input = *(VecPartition *) llast(spill->waiting);
		pfree(llast(spill->waiting));
		spill->waiting = list_delete_last(spill->waiting);
		read_next_record(spill);
	}
	MemoryContextSwitchTo(caller_context);
	return spill->input.tape != NULL;
}

/* Read a column of the next record, as rows from "first" on.  Returns the size of what it has copied. */
static Size
read_column(VecSpill *spill, int column, int first)
{
	const struct VecRecordColumn *stored = &spill->next->columns[column];
	VecSpace   *space = &spill->spaces[column];
	int			count = spill->next->count;
	Size		total = 0;

	read_exactly(spill, space->values + first, count * sizeof(int64));
	if (stored->has_nulls)
		read_exactly(spill, space->nulls + first, count);
	if (stored->display < 0)
		read_exactly(spill, space->displays + first, count);
	for (int row = first; row < first + count && !spill->types[column].byval && !stored->scaled; row++)
	{
		Size		size = space->values[row];
		void	   *value;

		if (size == 0)
			continue;
		read_exactly(spill, value = MemoryContextAlloc(spill->values, size), size);
		space->values[row] = (int64) PointerGetDatum(value);
		total += size;
	}
	return total;
}

/* Read this pass's next batch, which lasts until the next call.  NULL at its end. */
const VecValues *
vec_read_spilled(VecSpill *spill, VecRows *rows)
{
	MemoryContext caller_context = MemoryContextSwitchTo(spill->context);
	int			count = 0;
	Size		size = 0;

	Assert(spill->input.tape != NULL);
	CHECK_FOR_INTERRUPTS();
	MemoryContextReset(spill->values);
	memcpy(spill->current, spill->next, spill->record_size);
	while (spill->next->count > 0 && count + spill->next->count <= VEC_ROWS && size < READ_BYTES &&
		   memcmp(spill->current->columns, spill->next->columns, spill->ncolumns * sizeof(struct VecRecordColumn)) == 0)
	{
		for (int i = 0; i < spill->ncolumns; i++)
			size += read_column(spill, i, count);
		count += spill->next->count;
		read_next_record(spill);
	}
	MemoryContextSwitchTo(caller_context);

	for (int i = 0; i < spill->ncolumns && count > 0; i++)
	{
		const struct VecRecordColumn *stored = &spill->current->columns[i];

		spill->vectors[i] = (VecValues)
		{
			stored->scaled ? VEC_SCALED : VEC_DATUMS,.values = spill->spaces[i].values,.scale = stored->scale,.display = stored->display
		};
		spill->vectors[i].nulls = stored->has_nulls ? spill->spaces[i].nulls : NULL;
		spill->vectors[i].displays = stored->display < 0 ? spill->spaces[i].displays : NULL;
	}
	*rows = vec_range(0, count);
	return count > 0 ? spill->vectors : NULL;
}

/* The size that its file has reached. */
uint64
vec_spill_kilobytes(VecSpill *spill)
{
	return LogicalTapeSetBlocks(spill->tapes) * (BLCKSZ / 1024);
}

/* Remove its file, and free it. */
void
vec_end_spill(VecSpill *spill)
{
	LogicalTapeSetClose(spill->tapes);
	MemoryContextDelete(spill->context);
}
