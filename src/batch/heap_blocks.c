/*
 * heap_blocks.c
 *	  Hands out the blocks of one of core's heap scans, to one process or to several.
 *
 * A batch scan is so fast that mapping shared buffers is most of what a new worker does: it takes a
 * page fault for each part that it touches, and unmaps them all at its exit, which the leader waits
 * for.  So chunks are larger than core's, since neighbouring blocks tend to share those parts, and
 * workers leave early enough to have exited when the leader finishes.
 */
#include "postgres.h"

#include <sys/resource.h>

#include "access/heapam.h"
#include "access/parallel.h"
#include "access/syncscan.h"

#include "batch/heap.h"

#define CHUNKS_AHEAD 16
#define MAX_CHUNK_BLOCKS 2048

/* Blocks that are read in at the same time become neighbours, so they should be close. */
#define MAX_DISK_CHUNK_BLOCKS 64

/* Measured on Linux, where one fault maps 16 small pages. */
#define EXIT_SECONDS_PER_FAULT 3e-6

static double
page_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (double) usage.ru_minflt;
}

/* With leader_blocks, which all participants share, workers have nothing to do after this scan. */
void
bhj_heap_blocks_begin(BhjHeapBlocks *blocks, TableScanDesc scan, pg_atomic_uint64 *leader_blocks)
{
	HeapScanDesc heap = (HeapScanDesc) scan;
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->rs_parallel;

	*blocks =
		(BhjHeapBlocks){.scan = scan, .total = heap->rs_nblocks, .leader_blocks = leader_blocks};
	blocks->finished = blocks->total == 0;
	if (shared == NULL)
	{
		blocks->first = heap->rs_startblock;
		blocks->end = blocks->total;
	}
	else if (!blocks->finished)
	{
		table_block_parallelscan_startblock_init(scan->rs_rd, heap->rs_parallelworkerdata, shared);
		blocks->first = shared->phs_startblock;
	}

	if (leader_blocks != NULL && IsParallelWorker())
	{
		INSTR_TIME_SET_CURRENT(blocks->start_time);
		blocks->start_faults = page_faults();
		blocks->start_leader_blocks = pg_atomic_read_u64(leader_blocks);
	}
}

/* A leader that has taken a block goes on to the end, so it can be left with the rest. */
static bool
should_leave(const BhjHeapBlocks *blocks, uint64 remaining)
{
	double by_leader =
		(double) (pg_atomic_read_u64(blocks->leader_blocks) - blocks->start_leader_blocks);
	double exit_seconds = (page_faults() - blocks->start_faults) * EXIT_SECONDS_PER_FAULT;
	instr_time elapsed;

	INSTR_TIME_SET_CURRENT(elapsed);
	INSTR_TIME_SUBTRACT(elapsed, blocks->start_time);
	return (double) remaining * INSTR_TIME_GET_DOUBLE(elapsed) < by_leader * exit_seconds;
}

/* Each chunk is a share of what is left, so that all participants finish together. */
static void
claim_chunk(BhjHeapBlocks *blocks, ParallelBlockTableScanDesc shared)
{
	uint64 claimed = pg_atomic_read_u64(&shared->phs_nallocated);
	uint64 remaining = blocks->total - Min(claimed, blocks->total);
	uint64 most = blocks->from_disk ? MAX_DISK_CHUNK_BLOCKS : MAX_CHUNK_BLOCKS;
	int64 size = (int64) Max(1, Min(remaining / CHUNKS_AHEAD, most));

	if (blocks->leader_blocks != NULL && !IsParallelWorker())
		pg_atomic_fetch_add_u64(blocks->leader_blocks, size);
	else if (blocks->leader_blocks != NULL && should_leave(blocks, remaining))
		return;

	blocks->next = pg_atomic_fetch_add_u64(&shared->phs_nallocated, size);
	blocks->end = Min(blocks->next + size, blocks->total);
}

/* Returns InvalidBlockNumber from the end on. */
BlockNumber
bhj_heap_blocks_next(BhjHeapBlocks *blocks)
{
	TableScanDesc scan = blocks->scan;
	BlockNumber block;

	if (blocks->finished)
		return InvalidBlockNumber;
	if (blocks->next == blocks->end && scan->rs_parallel != NULL)
		claim_chunk(blocks, (ParallelBlockTableScanDesc) scan->rs_parallel);
	blocks->finished = blocks->next >= blocks->end;

	/* At the end this is the first block, so that the next scan starts there again. */
	block = (blocks->first + Min(blocks->next, blocks->end)) % blocks->total;
	blocks->next++;
	if (scan->rs_flags & SO_ALLOW_SYNC)
		ss_report_location(scan->rs_rd, block);
	return blocks->finished ? InvalidBlockNumber : block;
}
