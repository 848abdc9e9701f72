/*-------------------------------------------------------------------------
 *
 * tablepast.h
 *	  What a table access method offers so that its tables' past can be read.
 *
 * See src/backend/commands/timetravel/README.  Everything here takes a "present":
 * a registered MVCC snapshot that is no older than the time asked for, and that
 * sees nothing of the current transaction.  The caller has locked the tables.
 *
 * IDENTIFICATION
 *	  src/include/access/tablepast.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TABLEPAST_H
#define TABLEPAST_H

#include "access/tableamext.h"
#include "access/undo.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"

/* The rows in which a table at some time differs from the present. */
typedef struct TablePast TablePast;

/* A column by which such rows are looked up. */
typedef struct TablePastKey
{
	AttrNumber	column;
	Oid			collation;
	FmgrInfo	hash;
} TablePastKey;

/* Committed changes of some tables' rows. */
typedef struct TableChanges TableChanges;

typedef struct TableChangeRequest
{
	Relation   *tables;
	int			ntables;
	Snapshot	present;

	/*
	 * Those that committed after the one time and not after the other, in
	 * order.
	 */
	TimestampTz from;
	TimestampTz to;

	/*
	 * If valid, just this transaction's, last first, and without the rows
	 * after them.  If another has changed one of those rows since, the first
	 * says so, and has that row.
	 */
	FullTransactionId reverse;
} TableChangeRequest;

typedef struct TableChange
{
	int			table;			/* in the request's array */
	FullTransactionId xid;
	TimestampTz committed;
	CommandId	cid;
	CmdType		action;
	bool		leaves;			/* is it a delete for another partition? */
	bool		is_first;		/* of its transaction, to this row */
	bool		is_last;		/* likewise */
	FullTransactionId later;	/* see "reverse" */
	ItemPointerData before;		/* invalid for an insert */
	ItemPointerData after;		/* invalid for a delete */
} TableChange;

/*
 * Slots are of the table's own type, and hold a row until the next call.  Both
 * kinds of object belong to the memory context and the resource owner in which
 * they are opened, so an error leaves nothing behind.
 */
typedef struct TablePastRoutine
{
	/*
	 * Raises an error if the table's past does not reach back so far.  If the
	 * table was created later, this says when and returns NULL.
	 */
	TablePast  *(*open_past) (Relation rel, TimestampTz time, Snapshot present, TimestampTz *created);
	void		(*close_past) (TablePast *past);

	/* Was the row that the present has at this TID absent or different? */
	bool		(*has_changed) (TablePast *past, const ItemPointerData *tid);

	/*
	 * Begin to read the rows that have been changed or deleted since.  With
	 * keys, those may be left out whose PastKeyHash() is not the given one.
	 */
	void		(*find_old_rows) (TablePast *past, TablePastKey *keys, int nkeys, uint32 hash, TupleTableSlot *slot);

	/*
	 * Columns that are not in the set, which is as from pull_varattnos(), may
	 * be null.
	 */
	bool		(*next_old_row) (TablePast *past, const Bitmapset *columns, TupleTableSlot *slot);

	/*
	 * Without keys, the place from which that reads next.  It may be set to a
	 * value that it has had.
	 */
	uint64	   *(*old_row_position) (TablePast *past);

	TableChanges *(*open_changes) (const TableChangeRequest *request);
	void		(*close_changes) (TableChanges *changes);
	bool		(*next_change) (TableChanges *changes, TableChange *change);

	/* Get the row before that change, or after it. */
	void		(*changed_row) (TableChanges *changes, bool after, TupleTableSlot *slot);
} TablePastRoutine;

/* Add a key's value, which is not null, to the hash of those before it, or to 0. */
static inline uint32
PastKeyHash(uint32 hash, TablePastKey *key, Datum value)
{
	return pg_rotate_left32(hash, 7) ^ DatumGetUInt32(FunctionCall1Coll(&key->hash, key->collation, value));
}

/* The table option keep_past. */
static inline bool
RelationKeepsPast(Relation rel)
{
	return rel->rd_options == NULL || ((StdRdOptions *) rel->rd_options)->keep_past;
}

/* What an event names in place of a file, for a table as such, or with InvalidOid for the database. */
static inline RelFileLocator
PastSubject(Oid relid)
{
	return (RelFileLocator)
	{
		InvalidOid, MyDatabaseId, relid
	};
}

extern void NoteTableEvent(Relation rel, RelFileLocator file, UndoEvent event);
extern void NoteChildrenChange(Oid parent);
extern void NoteOptionsChange(Relation rel, Datum reloptions);
pg_noreturn extern void ReportPastEvent(Relation rel, UndoEvent event, TimestampTz time);

#endif							/* TABLEPAST_H */
