/*-------------------------------------------------------------------------
 *
 * buf_recall.c
 *	  Finding a cached page without the buffer table.
 *
 * A lookup in the buffer table takes a lock and several cache misses.  This
 * array says which buffer last held a block with a given hash.  It has no
 * locks and is never cleaned up, since the buffer's own tag decides.  Only
 * main forks in shared buffers are covered.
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
#include "storage/buf_internals.h"
#include "storage/buf_recall.h"
#include "storage/bufmgr.h"
#include "storage/shmem.h"
#include "utils/rel.h"

static volatile Buffer *guesses;
static uint32 guess_mask;

/* One guess for each buffer, rounded up to a power of two. */
Size
BufferRecallShmemSize(void)
{
	return mul_size(pg_nextpower2_32(NBuffers), sizeof(Buffer));
}

/* Create the array, with no guesses, or attach to it. */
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

/*
 * Return the block pinned but not locked, if it is where it was last seen.
 * Otherwise return InvalidBuffer, though it may be cached elsewhere.  This
 * does no I/O and takes no lightweight lock.
 */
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

	/*
	 * Race: another process evicts the block, or overwrites the guess, after
	 * it was remembered.  ReadGuessedBuffer() tests the tag.
	 */
	return ReadGuessedBuffer(locator, block, buffer) ? buffer : InvalidBuffer;
}

/*
 * Return where the block may be, or NULL.  Nothing is pinned, so the address
 * serves only for prefetching.
 */
const char *
GuessPageAddress(const RelFileLocator *locator, BlockNumber block)
{
	Buffer		buffer = *guess_for(locator, block);

	return buffer != InvalidBuffer ? BufferGetBlock(buffer) : NULL;
}

/*
 * Start to load what RecallBuffer() will need of a block, and the bytes at an
 * offset in it, into the processor's cache.
 */
void
PrefetchGuessedPage(const RelFileLocator *locator, BlockNumber block, Size offset)
{
	Buffer		buffer = *guess_for(locator, block);

	if (buffer == InvalidBuffer)
		return;
	pg_prefetch(GetBufferDescriptor(buffer - 1));
	pg_prefetch(BufferGetBlock(buffer));
	pg_prefetch((char *) BufferGetBlock(buffer) + offset);
	pg_prefetch((char *) BufferGetBlock(buffer) + Min(offset + PG_CACHE_LINE_SIZE / 2, BLCKSZ - 1));
	pg_prefetch((char *) BufferGetBlock(buffer) + BLCKSZ - 1);
}

/*
 * Note which shared buffer holds a block.  This needs no lock or pin, since a
 * wrong guess only costs a lookup.
 */
void
RememberBuffer(const RelFileLocator *locator, BlockNumber block, Buffer buffer)
{
	Assert(!BufferIsLocal(buffer));
	if (*guess_for(locator, block) != buffer)
		*guess_for(locator, block) = buffer;
}

/*
 * ReadBuffer(), trying the guess first.  The buffer is pinned but not locked.
 */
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
