/*-------------------------------------------------------------------------
 *
 * zheap_am.h
 *	  The OID of zheap's row in pg_am, which zheap_objects.sql adds.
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

#endif							/* ZHEAP_AM_H */
