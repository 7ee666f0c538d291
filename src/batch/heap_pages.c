/*
 * heap_pages.c
 *	  Takes whole pages of visible tuples from one of core's heap scans.
 *
 * heap_getnext prepares a page and lists its visible tuples.  We take the whole list and tell the
 * scan that the page is done, so visibility, pruning, predicate locks, read-ahead and the handing
 * out of blocks to workers all stay core's.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

#include "batch/heap.h"

/* temp_buffers may be as low as 100, for all of a session's open scans. */
#define MAX_LOCAL_PAGES 2

BhjHeapPages *
bhj_heap_pages_begin(TableScanDesc scan)
{
	BhjHeapPages *pages = palloc(sizeof(BhjHeapPages));
	int fair_share =
		RelationUsesLocalBuffers(scan->rs_rd) ? MAX_LOCAL_PAGES : NBuffers / MaxBackends / 4;

	memset(pages, 0, offsetof(BhjHeapPages, tuples));
	pages->scan = scan;
	pages->page_limit = 1;
	pages->max_pages = Max(1, Min(fair_share, BHJ_MAX_PAGES));
	return pages;
}

void
bhj_heap_pages_release(BhjHeapPages *pages)
{
	while (pages->npinned > 0)
		ReleaseBuffer(pages->pinned[--pages->npinned]);
}

/* Moves to the next page that has a visible tuple. */
static bool
advance(BhjHeapPages *pages)
{
	HeapScanDesc scan = (HeapScanDesc) pages->scan;
	HeapTuple first;

	/* A scan that has ended would start again. */
	first = pages->finished ? NULL : heap_getnext(pages->scan, ForwardScanDirection);
	if (first == NULL)
	{
		pages->finished = true;
		return false;
	}

	pages->next_tuple = 0;
	if (pages->scan->rs_flags & SO_ALLOW_PAGEMODE)
	{
		pages->page_tuples = (int) scan->rs_ntuples;
		scan->rs_cindex = scan->rs_ntuples - 1;

		/* Core has counted one. */
		if (pgstat_should_count_relation(pages->scan->rs_rd))
			pages->scan->rs_rd->pgstat_info->BHJ_TUPLES_RETURNED += pages->page_tuples - 1;
	}
	else
	{
		/* Under a snapshot that is not MVCC, core checks one tuple at a time and keeps no list. */
		pages->page_tuples = 1;
		scan->rs_vistuples[0] = ItemPointerGetOffsetNumber(&first->t_self);
	}
	return true;
}

static void
take_tuples(BhjHeapPages *pages)
{
	HeapScanDesc scan = (HeapScanDesc) pages->scan;
	BhjHeapTuples *tuples = &pages->tuples;
	Page page = BufferGetPage(scan->rs_cbuf);
	const OffsetNumber *visible = scan->rs_vistuples + pages->next_tuple;
	HeapTupleHeader *headers = tuples->headers + tuples->count;
	int count = Min(pages->page_tuples - pages->next_tuple, BHJ_BATCH_ROWS - tuples->count);

	IncrBufferRefCount(scan->rs_cbuf);
	pages->pinned[pages->npinned++] = scan->rs_cbuf;

	for (int i = 0; i < count; i++)
	{
		HeapTupleHeader header =
			(HeapTupleHeader) PageGetItem(page, PageGetItemId(page, visible[i]));

		headers[i] = header;
		bhj_prefetch(&header->t_hoff);
	}
	tuples->count += count;
	pages->next_tuple += count;
}

static void
read_headers(BhjHeapTuples *tuples)
{
	int count = tuples->count;
	int min_attributes = MaxTupleAttributeNumber;
	uint16 infomask = 0;

	for (int i = 0; i < count; i++)
	{
		HeapTupleHeader header = tuples->headers[i];

		infomask |= header->t_infomask;
		min_attributes = Min(min_attributes, HeapTupleHeaderGetNatts(header));
		tuples->data[i] = (const char *) header + header->t_hoff;
	}
	tuples->min_attributes = min_attributes;
	tuples->any_nulls = (infomask & HEAP_HASNULL) != 0;
}

/* Replaces pages->tuples.  Returns false at the end of the scan, with no pin left. */
bool
bhj_heap_pages_next(BhjHeapPages *pages)
{
	bhj_heap_pages_release(pages);
	pages->tuples.count = 0;

	while (pages->npinned < pages->page_limit && pages->tuples.count < BHJ_BATCH_ROWS)
	{
		if (pages->next_tuple == pages->page_tuples && !advance(pages))
			break;
		take_tuples(pages);
	}
	read_headers(&pages->tuples);

	/* Start with one page, which may be all that a LIMIT needs. */
	pages->page_limit = Min(pages->page_limit * 2, pages->max_pages);
	return pages->tuples.count > 0;
}
