/*-------------------------------------------------------------------------
 *
 * zheap_release.h
 *	  The number of this release of zheap.
 *
 * version() shows it, and packages take their version from it.
 *
 * IDENTIFICATION
 *	  src/include/utils/zheap_release.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_RELEASE_H
#define ZHEAP_RELEASE_H

#define ZHEAP_RELEASE "0.2"

#endif							/* ZHEAP_RELEASE_H */
