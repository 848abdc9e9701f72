/*-------------------------------------------------------------------------
 *
 * zheap_toast.c
 *	  Compressing the values of large rows, and moving them out of line.
 *
 * Sizes are measured as heap would store the row, so that both engines compress
 * and move the same values.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_toast.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/toast_helper.h"
#include "access/zheap_modify.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

/* One way of making a row smaller, applied to the largest value first. */
typedef struct ZToastPass
{
	bool		compress;		/* or move out of line */
	bool		main_storage;	/* is it for columns with STORAGE MAIN? */
} ZToastPass;

static const ZToastPass passes[] = {
	{true, false}, {false, false}, {true, true}, {false, true},
};

/* No less than the size that the row would have in heap. */
static inline Size
heap_size_bound(Relation rel, const ZNewRow *row)
{
	return row->length + MAXALIGN(SizeofHeapTupleHeader) +
		(Size) RelationGetDescr(rel)->natts * MAXIMUM_ALIGNOF;
}

/*
 * Should a new row go to zheap_toast_row()?  A cheap test that errs on the
 * side of yes, and may be made with a page locked.
 */
bool
zheap_needs_toast(Relation rel, const ZNewRow *row)
{
	return (zrow_info(row->row) & ZROW_HAS_EXTERNAL) || heap_size_bound(rel, row) > TOAST_TUPLE_THRESHOLD;
}

static inline bool
is_external(const ZValues *row, int column)
{
	return !row->isnull[column] && VARATT_IS_EXTERNAL(DatumGetPointer(row->values[column]));
}

/*
 * The same for an update, which need not if it keeps the old row's out-of-line
 * values.
 */
bool
zheap_update_needs_toast(Relation rel, const ZVersion *old, const ZNewRow *row)
{
	TupleDesc	desc = RelationGetDescr(rel);
	bool		changed = false;
	ZValues		before;
	ZValues		after;

	if (!(zrow_info(old->row) & ZROW_HAS_EXTERNAL))
		return zheap_needs_toast(rel, row);
	if (heap_size_bound(rel, row) >
		Min(RelationGetToastTupleTarget(rel, TOAST_TUPLE_TARGET), TOAST_TUPLE_THRESHOLD))
		return true;

	zrow_get_values(old->row, old->length, desc, &before);
	zrow_get_values(row->row, row->length, desc, &after);
	for (int i = 0; i < desc->natts && !changed; i++)
	{
		if (TupleDescCompactAttr(desc, i)->attlen == -1 && (is_external(&before, i) || is_external(&after, i)))
			changed = before.isnull[i] || after.isnull[i] ||
				!datumIsEqual(before.values[i], after.values[i], false, -1);
	}
	zrow_free_values(&before);
	zrow_free_values(&after);

	return changed;
}

static Size
heap_header_size(TupleDesc desc, const ZValues *row)
{
	bool		nulls = desc->natts > 0 && memchr(row->isnull, true, desc->natts) != NULL;

	return MAXALIGN(SizeofHeapTupleHeader + (nulls ? BITMAPLEN(desc->natts) : 0));
}

static void
make_pass(ToastTupleContext *context, const ZToastPass *pass, Size header, int options)
{
	Relation	rel = context->ttc_rel;
	TupleDesc	desc = RelationGetDescr(rel);
	bool		can_move = OidIsValid(rel->rd_rel->reltoastrelid);
	Size		target = pass->main_storage && !pass->compress ?
		TOAST_TUPLE_TARGET_MAIN : RelationGetToastTupleTarget(rel, TOAST_TUPLE_TARGET);
	Size		limit = Min(target, ZHEAP_MAX_ROW_SIZE) - header;

	while ((pass->compress || can_move) &&
		   heap_compute_data_size(desc, context->ttc_values, context->ttc_isnull) > limit)
	{
		int			column = toast_tuple_find_biggest_attribute(context, pass->compress,
																pass->main_storage);

		if (column < 0)
			return;

		if (pass->compress && TupleDescAttr(desc, column)->attstorage == TYPSTORAGE_EXTERNAL)
			context->ttc_attr[column].tai_colflags |= TOASTCOL_INCOMPRESSIBLE;
		else if (pass->compress)
			toast_tuple_try_compression(context, column);

		/* Moving a value that is too large by itself may spare the others. */
		if (!pass->compress ||
			(can_move && !pass->main_storage && context->ttc_attr[column].tai_size > limit))
			toast_tuple_externalize(context, column, options);
	}
}

/*
 * A page holds a slightly smaller row than heap's does.  Rather than refuse
 * one in between, toast columns with STORAGE PLAIN if their type allows it.
 */
static void
squeeze(ToastTupleContext *context, Size limit, int options)
{
	TupleDesc	desc = RelationGetDescr(context->ttc_rel);

	for (int i = 0; i < 2 * desc->natts; i++)
	{
		int			column = i % desc->natts;
		Form_pg_attribute attribute = TupleDescAttr(desc, column);
		Pointer		value = DatumGetPointer(context->ttc_values[column]);

		if (zrow_compute_size(desc, context->ttc_values, context->ttc_isnull) <= limit)
			return;
		if (context->ttc_isnull[column] || attribute->attlen != -1 ||
			VARATT_IS_EXTERNAL(value) || VARSIZE_ANY(value) <= MAXALIGN(TOAST_POINTER_SIZE) ||
			get_typstorage(attribute->atttypid) == TYPSTORAGE_PLAIN)
			continue;

		if (i < desc->natts && !VARATT_IS_COMPRESSED(value))
			toast_tuple_try_compression(context, column);
		else if (i >= desc->natts && OidIsValid(context->ttc_rel->rd_rel->reltoastrelid))
			toast_tuple_externalize(context, column, options);
	}
}

/*
 * Like toast_tuple_init(), which fetches out-of-line values, but return false if
 * one is gone.
 */
static bool
init_if_intact(ToastTupleContext *context)
{
	TupleDesc	desc = RelationGetDescr(context->ttc_rel);
	struct varlena **pointers = palloc0_array(struct varlena *, desc->natts);

	for (int i = 0; i < desc->natts; i++)
	{
		struct varlena *value = (struct varlena *) DatumGetPointer(context->ttc_values[i]);

		if (context->ttc_isnull[i] || TupleDescCompactAttr(desc, i)->attlen != -1 || !VARATT_IS_EXTERNAL_ONDISK(value))
			continue;
		pointers[i] = value;
		value = zheap_try_fetch_external(value);

		/* Race: the horizon has passed the change that deleted the value. */
		if (value == NULL)
			return false;
		context->ttc_values[i] = PointerGetDatum(TupleDescAttr(desc, i)->attstorage == TYPSTORAGE_PLAIN ?
												 detoast_attr(value) : value);
	}

	/* By these a rewrite stores a value once, however many versions have it. */
	toast_tuple_init(context);
	for (int i = 0; i < desc->natts; i++)
		context->ttc_attr[i].tai_oldexternal = pointers[i];
	return true;
}

static bool
toast_row(Relation rel, ZNewRow *row, const ZVersion *old, int options, bool missing_ok)
{
	TupleDesc	desc = RelationGetDescr(rel);
	ToastTupleContext context = {.ttc_rel = rel};
	TransactionId xmin = zrow_xmin(row->row, row->length, InvalidTransactionId);
	ZValues		values;
	ZValues		old_values = {0};
	Size		header;
	Size		size;
	bool		shrink;

	Assert(!HoldsPageLock(NULL));
	zheap_pass_privacy(rel);
	zrow_get_values(row->row, row->length, desc, &values);
	if (old != NULL)
		zrow_get_values(old->row, old->length, desc, &old_values);
	header = heap_header_size(desc, &values);
	shrink = (zrow_info(row->row) & ZROW_HAS_EXTERNAL) ||
		(old != NULL && (zrow_info(old->row) & ZROW_HAS_EXTERNAL)) ||
		header + heap_compute_data_size(desc, values.values, values.isnull) > TOAST_TUPLE_THRESHOLD;

	context.ttc_values = values.values;
	context.ttc_isnull = values.isnull;
	context.ttc_oldvalues = old_values.values;
	context.ttc_oldisnull = old_values.isnull;
	context.ttc_attr = palloc_array(ToastAttrInfo, desc->natts);
	if (!missing_ok)
		toast_tuple_init(&context);
	else if (!init_if_intact(&context))
		return false;
	for (Size i = 0; shrink && i < lengthof(passes); i++)
		make_pass(&context, &passes[i], header, options);
	if (shrink && header + heap_compute_data_size(desc, values.values, values.isnull) <= MaxHeapTupleSize)
		squeeze(&context, ZHEAP_MAX_ROW_SIZE, options);

	row->row = zrow_form_with_xmin(desc, values.values, values.isnull, xmin, &row->length);
	size = row->length - (zrow_info(row->row) & ZROW_HAS_XMIN ? sizeof(xmin) : 0);
	if (size > ZHEAP_MAX_ROW_SIZE)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too big: size %zu, maximum size %zu",
					   size, ZHEAP_MAX_ROW_SIZE));

	toast_tuple_cleanup(&context);
	pfree(context.ttc_attr);
	zrow_free_values(&values);
	zrow_free_values(&old_values);
	return true;
}

/*
 * Replace the row with a palloc'd one that fits a page, and delete those
 * out-of-line values of the old version, if any, that it does not keep.  No
 * page may be locked.
 */
void
zheap_toast_row(Relation rel, ZNewRow *row, const ZVersion *old, int options)
{
	(void) toast_row(rel, row, old, options, false);
}

/*
 * The same for a copy of a superseded version.  Returns false if one of its
 * values is gone.  The caller must reset the memory context.
 */
bool
zheap_toast_old_row(Relation rel, ZNewRow *row, int options)
{
	return toast_row(rel, row, NULL, options, true);
}

/*
 * Delete the out-of-line values of a row that we have deleted.  It is a copy,
 * since no page may be locked.
 */
void
zheap_toast_delete(Relation rel, const ZVersion *row)
{
	ZValues		values;

	Assert(!HoldsPageLock(NULL));
	if (!(zrow_info(row->row) & ZROW_HAS_EXTERNAL))
		return;
	zrow_get_values(row->row, row->length, RelationGetDescr(rel), &values);
	zheap_pass_privacy(rel);
	toast_delete_external(rel, values.values, values.isnull, false);
	zrow_free_values(&values);
}
