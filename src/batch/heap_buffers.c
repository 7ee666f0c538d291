/*
 * heap_buffers.c
 *	  Pins the pages of one of core's heap scans, or this participant's share of them.
 *
 * Looking a block up in the buffer mapping table takes several cache misses, about as long as
 * reading all of its tuples.  But blocks that were read in together mostly lie in neighbouring
 * buffers, so we look there first; ReadRecentBuffer checks the guess.  Once a block has to come
 * from disk, a read stream takes over where the server has them.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "executor/instrument.h"
#include "pgstat.h"
#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "batch/heap.h"

/* Several processes that read a table at once take turns at the free buffers. */
#define GUESS_BEFORE 8
#define GUESS_AFTER 16

/* After this many wrong guesses in a row, only one block in as many is guessed at. */
#define GUESS_PATIENCE 16

struct BhjHeapBuffers
{
	HeapScanDesc scan;
	MemoryContext memory;
	BhjHeapBlocks blocks;
	Buffer last;
	uint32 wrong_guesses;
	ReadStream *stream;
};

BhjHeapBuffers *
bhj_heap_buffers_begin(TableScanDesc scan, pg_atomic_uint64 *leader_blocks)
{
	BhjHeapBuffers *buffers = palloc0(sizeof(BhjHeapBuffers));

	buffers->scan = (HeapScanDesc) scan;
	buffers->memory = CurrentMemoryContext;
	bhj_heap_blocks_begin(&buffers->blocks, scan, leader_blocks);
	return buffers;
}

static BlockNumber
next_block(ReadStream *stream, void *arg, void *data)
{
	return bhj_heap_blocks_next(&((BhjHeapBuffers *) arg)->blocks);
}

/*
 * Reads a buffer's header without a lock, as a hint.  ReadRecentBuffer does not count a use of the
 * buffer, so one that is in danger of eviction is left to the ordinary way.
 */
static bool
seems_to_hold(const BhjHeapBuffers *buffers, Buffer buffer, BlockNumber block)
{
	BufferDesc *header;

	if (buffer < 1 || buffer > NBuffers)
		return false;
	header = GetBufferDescriptor(buffer - 1);
	return ((volatile BufferTag *) &header->tag)->blockNum == block &&
		   BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&header->state)) >
			   (buffers->scan->rs_strategy != NULL ? 0 : 1);
}

static Buffer
guess_buffer(BhjHeapBuffers *buffers, BlockNumber block)
{
	Relation relation = buffers->scan->rs_base.rs_rd;
	uint32 wrong = buffers->wrong_guesses++;

	if (buffers->last <= InvalidBuffer || (wrong > GUESS_PATIENCE && wrong % GUESS_PATIENCE != 0))
		return InvalidBuffer;

	for (int i = 1; i <= GUESS_AFTER + GUESS_BEFORE; i++)
	{
		Buffer buffer = buffers->last + (i <= GUESS_AFTER ? i : GUESS_AFTER - i);

		if (seems_to_hold(buffers, buffer, block) &&
			ReadRecentBuffer(bhj_file_locator(relation), MAIN_FORKNUM, block, buffer))
		{
			pgstat_count_buffer_read(relation);
			pgstat_count_buffer_hit(relation);
			buffers->wrong_guesses = 0;
			bhj_prefetch(GetBufferDescriptor(Min(buffer + GUESS_AFTER, NBuffers - 1)));
			return buffer;
		}
	}
	return InvalidBuffer;
}

static Buffer
read_buffer(BhjHeapBuffers *buffers, BlockNumber block)
{
	Relation relation = buffers->scan->rs_base.rs_rd;
	BufferAccessStrategy strategy = buffers->scan->rs_strategy;
	int64 reads = pgBufferUsage.shared_blks_read;
	Buffer buffer = ReadBufferExtended(relation, MAIN_FORKNUM, block, RBM_NORMAL, strategy);

	if (pgBufferUsage.shared_blks_read > reads)
	{
		MemoryContext caller = MemoryContextSwitchTo(buffers->memory);

		buffers->blocks.from_disk = true;
		buffers->stream = bhj_begin_read_stream(strategy, relation, next_block, buffers);
		MemoryContextSwitchTo(caller);
	}
	return buffer;
}

/* Returns a pinned buffer for the caller to release, or InvalidBuffer from the end on. */
Buffer
bhj_heap_buffers_next(BhjHeapBuffers *buffers)
{
	BlockNumber block;
	Buffer buffer;

	if (buffers->stream != NULL)
		return read_stream_next_buffer(buffers->stream, NULL);

	block = next_block(NULL, buffers, NULL);
	if (block == InvalidBlockNumber)
		return InvalidBuffer;
	buffer = guess_buffer(buffers, block);
	buffers->last = buffer != InvalidBuffer ? buffer : read_buffer(buffers, block);
	return buffers->last;
}

void
bhj_heap_buffers_end(BhjHeapBuffers *buffers)
{
	if (buffers->stream != NULL)
		read_stream_end(buffers->stream);
}
