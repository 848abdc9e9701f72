/*-------------------------------------------------------------------------
 *
 * buf_recall.h
 *	  Finding a cached page without the buffer table.
 *
 * IDENTIFICATION
 *	  src/include/storage/buf_recall.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef BUF_RECALL_H
#define BUF_RECALL_H

#include "storage/buf.h"
#include "storage/block.h"
#include "storage/relfilelocator.h"
#include "utils/relcache.h"

#ifdef __GNUC__
#define pg_prefetch(address)	__builtin_prefetch(address)
#else
#define pg_prefetch(address)	((void) (address))
#endif

extern Size BufferRecallShmemSize(void);
extern void BufferRecallShmemInit(void);
extern Buffer RecallBuffer(const RelFileLocator *locator, BlockNumber block);
extern const char *GuessPageAddress(const RelFileLocator *locator, BlockNumber block);
extern void PrefetchGuessedPage(const RelFileLocator *locator, BlockNumber block, Size offset);
extern void RememberBuffer(const RelFileLocator *locator, BlockNumber block, Buffer buffer);
extern Buffer RecallOrReadBuffer(Relation rel, BlockNumber block);

#endif							/* BUF_RECALL_H */
