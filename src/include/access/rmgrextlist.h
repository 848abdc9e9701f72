/*-------------------------------------------------------------------------
 *
 * rmgrextlist.h
 *	  Resource managers that are built in, but have numbers from the custom range.
 *
 * PostgreSQL's own programs take a record with an unknown number below that
 * range for the end of the log.  At one in the range its server stops with an
 * error, and its tools step over the record.
 *
 * The entries have the form of rmgrlist.h, and there is no include guard either.
 *
 * IDENTIFICATION
 *	  src/include/access/rmgrextlist.h
 *
 *-------------------------------------------------------------------------
 */

PG_RMGR(RM_UNDO_ID, "Undo", undo_redo, undo_desc, undo_identify, NULL, NULL, undo_mask, NULL)
PG_RMGR(RM_ZHEAP_ID, "Zheap", zheap_redo, zheap_desc, zheap_identify, NULL, NULL, zheap_mask, zheap_decode)
PG_RMGR(RM_ZEDSTORE_ID, "Zedstore", zedstore_redo, zedstore_desc, zedstore_identify, NULL, NULL, zheap_mask, NULL)
