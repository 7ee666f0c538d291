/*
 * heap.h
 *	  The visible tuples of a few heap pages, and lazy columns over them.
 */
#ifndef BHJ_HEAP_H
#define BHJ_HEAP_H

#include "access/htup_details.h"
#include "access/relscan.h"
#include "portability/instr_time.h"
#include "storage/buf.h"

#include "batch/batch.h"

#define BHJ_MAX_PAGES 16

/* The tuples stay where they are, in pinned buffers. */
typedef struct BhjHeapTuples
{
	int count;
	int min_attributes; /* the fewest that any of them stores */
	bool any_nulls;
	bool any_external; /* does any point into a TOAST table? */
	HeapTupleHeader headers[BHJ_BATCH_ROWS];
	const char *data[BHJ_BATCH_ROWS]; /* the first attribute of each */
} BhjHeapTuples;

/* heap_blocks.c */

typedef struct BhjHeapBlocks
{
	TableScanDesc scan;
	uint64 total;
	BlockNumber first; /* a synchronized scan may start anywhere, and wraps around */
	uint64 next;	   /* counted from first */
	uint64 end;
	bool finished;
	bool from_disk; /* the user has had to read one */

	pg_atomic_uint64 *leader_blocks;
	uint64 start_leader_blocks;
	instr_time start_time;
	double start_faults;
} BhjHeapBlocks;

extern void bhj_heap_blocks_begin(BhjHeapBlocks *blocks, TableScanDesc scan,
								  pg_atomic_uint64 *leader_blocks);
extern BlockNumber bhj_heap_blocks_next(BhjHeapBlocks *blocks);

/* heap_buffers.c */

typedef struct BhjHeapBuffers BhjHeapBuffers;

extern BhjHeapBuffers *bhj_heap_buffers_begin(TableScanDesc scan, pg_atomic_uint64 *leader_blocks);
extern Buffer bhj_heap_buffers_next(BhjHeapBuffers *buffers);
extern void bhj_heap_buffers_end(BhjHeapBuffers *buffers);

/* heap_pages.c */

typedef struct BhjHeapPages
{
	TableScanDesc scan;
	BhjHeapBuffers *buffers;
	bool serializable;
	int page_limit; /* for this batch */
	int max_pages;

	/* The first nused are the batch's; the rest are on their way into the processor's cache. */
	int npinned;
	int nused;
	Buffer pinned[BHJ_MAX_PAGES];

	BhjHeapTuples tuples;
} BhjHeapPages;

extern BhjHeapPages *bhj_heap_pages_begin(TableScanDesc scan, pg_atomic_uint64 *leader_blocks);
extern bool bhj_heap_pages_next(BhjHeapPages *pages);
extern void bhj_heap_pages_end(BhjHeapPages *pages);

/* heap_columns.c */

extern BhjColumn **bhj_heap_columns(const BhjHeapTuples *tuples, TupleDesc desc,
									const Bitmapset *columns);
extern int bhj_heap_column_cost(TupleDesc desc, int column);

#endif
