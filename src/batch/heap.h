/*
 * heap.h
 *	  The visible tuples of a few heap pages, and lazy columns over them.
 */
#ifndef BHJ_HEAP_H
#define BHJ_HEAP_H

#include "access/htup_details.h"
#include "access/relscan.h"
#include "storage/buf.h"

#include "batch/batch.h"

#define BHJ_MAX_PAGES 16

/* The tuples stay where they are, in pinned buffers. */
typedef struct BhjHeapTuples
{
	int count;
	int min_attributes; /* the fewest that any of them stores */
	bool any_nulls;
	HeapTupleHeader headers[BHJ_BATCH_ROWS];
	const char *data[BHJ_BATCH_ROWS]; /* the first attribute of each */
} BhjHeapTuples;

/* heap_pages.c */

typedef struct BhjHeapPages
{
	TableScanDesc scan;
	bool finished;
	int next_tuple; /* where to go on in the scan's current page */
	int page_tuples;
	int page_limit;
	int max_pages;
	int npinned;
	Buffer pinned[BHJ_MAX_PAGES];
	BhjHeapTuples tuples;
} BhjHeapPages;

extern BhjHeapPages *bhj_heap_pages_begin(TableScanDesc scan);
extern bool bhj_heap_pages_next(BhjHeapPages *pages);
extern void bhj_heap_pages_release(BhjHeapPages *pages);

/* heap_columns.c */

extern BhjColumn **bhj_heap_columns(const BhjHeapTuples *tuples, TupleDesc desc,
									const Bitmapset *columns);
extern int bhj_heap_column_cost(TupleDesc desc, int column);

#endif
