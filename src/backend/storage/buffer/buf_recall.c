/*-------------------------------------------------------------------------
 *
 * buf_recall.c
 *	  Finding a cached page without the buffer table.
 *
 * A lookup in the buffer table takes a lock and several cache misses.  This array
 * says which buffer last held a block with a given hash.  It has no locks and is
 * never cleaned up, since the buffer's own tag decides.  Only main forks in shared
 * buffers are covered.
 *
 * IDENTIFICATION
 *	  src/backend/storage/buffer/buf_recall.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_bitutils.h"
#include "storage/buf_recall.h"
#include "storage/bufmgr.h"
#include "storage/shmem.h"
#include "utils/rel.h"

static volatile Buffer *guesses;
static uint32 guess_mask;

Size
BufferRecallShmemSize(void)
{
	return mul_size(pg_nextpower2_32(NBuffers), sizeof(Buffer));
}

void
BufferRecallShmemInit(void)
{
	bool		found;
	void	   *memory = ShmemInitStruct("Buffer Recall", BufferRecallShmemSize(), &found);

	if (!found)
		memset(memory, 0, BufferRecallShmemSize());
	guesses = memory;
	guess_mask = pg_nextpower2_32(NBuffers) - 1;
}

/* A file's blocks are neighbors here, so they do not displace each other. */
static inline volatile Buffer *
guess_for(const RelFileLocator *locator, BlockNumber block)
{
	return &guesses[(murmurhash32(locator->relNumber ^ locator->dbOid << 16) + block) & guess_mask];
}

/* Pin the block if it is where it was last seen, or return InvalidBuffer. */
Buffer
RecallBuffer(const RelFileLocator *locator, BlockNumber block)
{
	Buffer		buffer = *guess_for(locator, block);

	if (buffer == InvalidBuffer)
		return InvalidBuffer;

	/*
	 * Let the misses for the descriptor and for both ends of the page
	 * overlap.
	 */
	pg_prefetch(BufferGetBlock(buffer));
	pg_prefetch((char *) BufferGetBlock(buffer) + BLCKSZ - 1);
	return ReadGuessedBuffer(locator, block, buffer) ? buffer : InvalidBuffer;
}

/* Where the block may be, or NULL.  The address serves only for prefetching. */
const char *
GuessPageAddress(const RelFileLocator *locator, BlockNumber block)
{
	Buffer		buffer = *guess_for(locator, block);

	return buffer != InvalidBuffer ? BufferGetBlock(buffer) : NULL;
}

void
RememberBuffer(const RelFileLocator *locator, BlockNumber block, Buffer buffer)
{
	Assert(!BufferIsLocal(buffer));
	if (*guess_for(locator, block) != buffer)
		*guess_for(locator, block) = buffer;
}

/* The same as ReadBuffer(). */
Buffer
RecallOrReadBuffer(Relation rel, BlockNumber block)
{
	Buffer		buffer;

	if (RelationUsesLocalBuffers(rel))
		return ReadBuffer(rel, block);

	buffer = RecallBuffer(&rel->rd_locator, block);
	if (BufferIsValid(buffer))
	{
		pgstat_count_buffer_read(rel);
		pgstat_count_buffer_hit(rel);
		return buffer;
	}
	buffer = ReadBuffer(rel, block);
	RememberBuffer(&rel->rd_locator, block, buffer);
	return buffer;
}
