/*
 * heap_buffers.c
 *	  Pins the pages of one of core's heap scans, or this participant's share of them.
 *
 * Looking a block up in the buffer mapping table takes several cache misses, about as long as
 * reading all of its tuples.  But blocks that were read in together mostly lie in neighbouring
 * buffers, so we look there first; ReadRecentBuffer checks the guess.  Once a block has to come
 *from disk, a read stream takes over where the server has them.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/syncscan.h"
#include "executor/instrument.h"
#include "pgstat.h"
#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "batch/heap.h"

#define CHUNKS_AHEAD 16
#define MAX_CHUNK_BLOCKS 2048

/* Several processes that read a table at once take turns at the free buffers. */
#define GUESS_BEFORE 8
#define GUESS_AFTER 16

/* After this many wrong guesses in a row, only one block in as many is guessed at. */
#define GUESS_PATIENCE 16

struct BhjHeapBuffers
{
	HeapScanDesc scan;
	MemoryContext memory;
	BlockNumber first; /* a synchronized scan may start anywhere, and wraps around */
	uint64 next;	   /* counted from first */
	uint64 end;
	bool finished;
	Buffer last;
	uint32 wrong_guesses;
	ReadStream *stream;
};

BhjHeapBuffers *
bhj_heap_buffers_begin(TableScanDesc scan)
{
	BhjHeapBuffers *buffers = palloc0(sizeof(BhjHeapBuffers));
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->rs_parallel;

	buffers->scan = (HeapScanDesc) scan;
	buffers->memory = CurrentMemoryContext;
	buffers->finished = buffers->scan->rs_nblocks == 0;
	if (shared == NULL)
	{
		buffers->first = buffers->scan->rs_startblock;
		buffers->end = buffers->scan->rs_nblocks;
	}
	else if (!buffers->finished)
	{
		table_block_parallelscan_startblock_init(scan->rs_rd, buffers->scan->rs_parallelworkerdata,
												 shared);
		buffers->first = shared->phs_startblock;
	}
	return buffers;
}

/*
 * A worker pays for each part of shared memory that it touches, first to map it and again when it
 * exits, and neighbouring blocks tend to share those parts.  So chunks are larger than core's.
 */
static void
claim_chunk(BhjHeapBuffers *buffers, ParallelBlockTableScanDesc shared)
{
	uint64 total = shared->phs_nblocks;
	uint64 claimed = pg_atomic_read_u64(&shared->phs_nallocated);
	uint64 size = (total - Min(claimed, total)) / CHUNKS_AHEAD;

	/* Each is a share of what is left, so that all finish together. */
	size = Max(1, Min(size, MAX_CHUNK_BLOCKS));
	buffers->next = pg_atomic_fetch_add_u64(&shared->phs_nallocated, (int64) size);
	buffers->end = Min(buffers->next + size, total);
}

static BlockNumber
next_block(ReadStream *stream, void *arg, void *data)
{
	BhjHeapBuffers *buffers = arg;
	TableScanDesc scan = &buffers->scan->rs_base;
	BlockNumber block;

	if (buffers->finished)
		return InvalidBlockNumber;
	if (buffers->next == buffers->end && scan->rs_parallel != NULL)
		claim_chunk(buffers, (ParallelBlockTableScanDesc) scan->rs_parallel);
	buffers->finished = buffers->next >= buffers->end;

	/* At the end this is the first block, so that the next scan starts there again. */
	block = (buffers->first + Min(buffers->next, buffers->end)) % buffers->scan->rs_nblocks;
	buffers->next++;
	if (scan->rs_flags & SO_ALLOW_SYNC)
		ss_report_location(scan->rs_rd, block);
	return buffers->finished ? InvalidBlockNumber : block;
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
