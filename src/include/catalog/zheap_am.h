/*-------------------------------------------------------------------------
 *
 * zheap_am.h
 *	  The OIDs of the rows in pg_am that zheap_objects.sql adds.
 *
 * Frontend code may include this file.
 *
 * IDENTIFICATION
 *	  src/include/catalog/zheap_am.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_AM_H
#define ZHEAP_AM_H

#define ZEDSTORE_TABLE_AM_OID 8699
#define ZHEAP_TABLE_AM_OID 8700

/* Can an access method's blocks be read as zheap pages, through zpage_open()? */
#define AmHasZheapBlocks(am) ((am) == ZHEAP_TABLE_AM_OID || (am) == ZEDSTORE_TABLE_AM_OID)

#endif							/* ZHEAP_AM_H */
