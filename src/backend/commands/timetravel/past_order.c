/*-------------------------------------------------------------------------
 *
 * past_order.c
 *	  Finding the old rows within a range of one column.
 *
 * A join by inequalities scans a table again for each outer row, and must not read all old rows each time.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_order.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tablepast.h"
#include "commands/timetravel.h"
#include "executor/tuptable.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"

typedef struct OrderedRow
{
	Datum		value;
	uint64		position;
} OrderedRow;

struct OldRowOrder
{
	List	   *bounds;
	FmgrInfo   *tests;			/* for each */
	SortSupportData sort;
	uint64	   *position;		/* the table access method's */
	OrderedRow *rows;			/* but for nulls */
	Size		count;
	Size		next;			/* of the range */
	Size		end;
};

static int
compare_rows(const void *a, const void *b, void *sort)
{
	CHECK_FOR_INTERRUPTS();
	return ApplySortComparator(((const OrderedRow *) a)->value, false, ((const OrderedRow *) b)->value, false, sort);
}

/* Sort a table's old rows by the column of these AS_OF_BOUNDS.  The result is under the current memory context.  It is
 * NULL if copies of the values would exceed maintenance_work_mem. */
OldRowOrder *
OrderOldRows(Relation rel, TablePast *past, List *bounds, TupleTableSlot *slot)
{
	const TablePastRoutine *routine = table_ext(rel)->past;
	MemoryContext caller_context = MemoryContextSwitchTo(AllocSetContextCreate(CurrentMemoryContext, "order of old rows", ALLOCSET_DEFAULT_SIZES));
	OldRowOrder *order = palloc0_object(OldRowOrder);
	AttrNumber	column = (AttrNumber) list_nth_oid(linitial(bounds), AS_OF_BOUND_COLUMN);
	const CompactAttribute *attribute = TupleDescCompactAttr(RelationGetDescr(rel), column - 1);
	Bitmapset  *columns = bms_make_singleton(column - FirstLowInvalidHeapAttributeNumber);
	Size		capacity = 64;
	Size		copied = 0;

	order->bounds = bounds;
	order->tests = palloc_array(FmgrInfo, list_length(bounds));
	foreach_ptr(List, bound, bounds)
		fmgr_info(list_nth_oid(bound, AS_OF_BOUND_FUNCTION), &order->tests[foreach_current_index(bound)]);
	order->sort.ssup_cxt = CurrentMemoryContext;
	order->sort.ssup_collation = list_nth_oid(linitial(bounds), AS_OF_BOUND_COLLATION);
	PrepareSortSupportFromOrderingOp(list_nth_oid(linitial(bounds), AS_OF_BOUND_ORDER), &order->sort);

	routine->find_old_rows(past, NULL, 0, 0, slot);
	order->position = routine->old_row_position(past);
	order->rows = palloc_array(OrderedRow, capacity);
	for (uint64 position = *order->position; routine->next_old_row(past, columns, slot); position = *order->position)
	{
		bool		isnull;
		Datum		value = slot_getattr(slot, column, &isnull);

		CHECK_FOR_INTERRUPTS();
		if (isnull)
			continue;
		if (!attribute->attbyval && (copied += datumGetSize(value, false, attribute->attlen)) > (Size) maintenance_work_mem * 1024)
		{
			MemoryContextSwitchTo(caller_context);
			FreeOldRowOrder(order);
			return NULL;
		}
		if (order->count == capacity)
			order->rows = repalloc_huge(order->rows, (capacity *= 2) * sizeof(OrderedRow));
		order->rows[order->count].value = datumCopy(value, attribute->attbyval, attribute->attlen);
		order->rows[order->count++].position = position;
	}
	qsort_arg(order->rows, order->count, sizeof(OrderedRow), compare_rows, &order->sort);
	MemoryContextSwitchTo(caller_context);
	return order;
}

/* Begin to go through the rows that are within the bounds, given a value for each. */
void
FindOldRange(OldRowOrder *order, const NullableDatum *values)
{
	order->next = 0;
	order->end = order->count;
	foreach_ptr(List, bound, order->bounds)
	{
		int			i = foreach_current_index(bound);
		bool		is_lower = list_nth_oid(bound, AS_OF_BOUND_IS_LOWER) != 0;
		Size		low = order->next;
		Size		high = values[i].isnull ? (order->end = low) : order->end;

		while (low < high)
		{
			Size		middle = low + (high - low) / 2;

			if (DatumGetBool(FunctionCall2Coll(&order->tests[i], order->sort.ssup_collation, order->rows[middle].value, values[i].value)) == is_lower)
				high = middle;
			else
				low = middle + 1;
		}
		*(is_lower ? &order->next : &order->end) = low;
	}
}

/* Let the range's next row be the one that the table access method reads next, or return false. */
bool
SeekInOldRange(OldRowOrder *order)
{
	if (order->next == order->end)
		return false;
	*order->position = order->rows[order->next++].position;
	return true;
}

/* Call this before its TablePast is closed.  It may be NULL. */
void
FreeOldRowOrder(OldRowOrder *order)
{
	if (order != NULL)
		MemoryContextDelete(GetMemoryChunkContext(order));
}
