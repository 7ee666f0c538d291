/*
 * heap_pages.c
 *	  Lists the visible tuples of a few heap pages at a time.
 *
 * For each page this takes the steps of core's heap_prepare_pagescan, with core's functions:
 * prune, lock, check visibility and serializable conflicts, unlock.  The tuples then stay valid
 * for as long as the page is pinned.  It has a loop of its own because a scan waits for memory
 * more than for anything else, and that loop can fetch the next page's tuples while it checks
 * this one's.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/predicate.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "batch/heap.h"

/* temp_buffers may be as low as 100, for all of a session's open scans. */
#define MAX_LOCAL_PAGES 2

#define PAGES_AHEAD 3
#define CACHE_LINE 64
#define LINE_POINTER_LINES 6

/* With these hints a tuple is visible exactly if its xmin is, or is frozen. */
#define SETTLED (HEAP_XMIN_COMMITTED | HEAP_XMAX_INVALID)
#define SETTLED_MASK (SETTLED | HEAP_XMIN_FROZEN)

StaticAssertDecl(MaxHeapTuplesPerPage <= BHJ_BATCH_ROWS, "a batch must hold a whole page");

BhjHeapPages *
bhj_heap_pages_begin(TableScanDesc scan, pg_atomic_uint64 *leader_blocks)
{
	BhjHeapPages *pages = palloc(sizeof(BhjHeapPages));
	int fair_share =
		RelationUsesLocalBuffers(scan->rs_rd) ? MAX_LOCAL_PAGES : NBuffers / MaxBackends / 4;

	memset(pages, 0, offsetof(BhjHeapPages, tuples));
	pages->scan = scan;
	pages->buffers = bhj_heap_buffers_begin(scan, leader_blocks);
	pages->page_limit = 1;
	pages->max_pages = Max(1, Min(fair_share, BHJ_MAX_PAGES));
	return pages;
}

static void
release_used(BhjHeapPages *pages)
{
	for (int i = 0; i < pages->nused; i++)
		ReleaseBuffer(pages->pinned[i]);
	pages->npinned -= pages->nused;
	memmove(pages->pinned, pages->pinned + pages->nused, pages->npinned * sizeof(Buffer));
	pages->nused = 0;
}

void
bhj_heap_pages_end(BhjHeapPages *pages)
{
	pages->nused = pages->npinned;
	release_used(pages);
	bhj_heap_buffers_end(pages->buffers);
}

/* Returns false if no page is left. */
static bool
pin_ahead(BhjHeapPages *pages)
{
	int wanted = Min(pages->nused + Min(pages->page_limit, 1 + PAGES_AHEAD), pages->max_pages);

	while (pages->npinned < wanted)
	{
		Buffer buffer = bhj_heap_buffers_next(pages->buffers);
		const char *page;

		if (buffer == InvalidBuffer)
			break;
		pages->pinned[pages->npinned++] = buffer;

		page = BufferGetPage(buffer);
		for (Size line = 0; line < LINE_POINTER_LINES; line++)
			bhj_prefetch(page + line * CACHE_LINE);

		/* The other half has an address translation of its own to miss. */
		bhj_prefetch(page + BLCKSZ - CACHE_LINE);
	}
	return pages->nused < pages->npinned;
}

static pg_noinline bool
check_visibility(const BhjHeapPages *pages, Buffer buffer, OffsetNumber offset)
{
	Page page = BufferGetPage(buffer);
	ItemId item = PageGetItemId(page, offset);
	HeapTupleData tuple;
	bool visible;

	tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
	tuple.t_len = ItemIdGetLength(item);
	tuple.t_tableOid = RelationGetRelid(pages->scan->rs_rd);
	ItemPointerSet(&tuple.t_self, BufferGetBlockNumber(buffer), offset);

	visible = HeapTupleSatisfiesVisibility(&tuple, pages->scan->rs_snapshot, buffer);
	if (pages->serializable)
		HeapCheckForSerializableConflictOut(visible, pages->scan->rs_rd, &tuple, buffer,
											pages->scan->rs_snapshot);
	return visible;
}

static inline uint64
visibility_of(HeapTupleHeader header)
{
	return (uint64) HeapTupleHeaderGetRawXmin(header) << 16 | (header->t_infomask & SETTLED_MASK);
}

static pg_attribute_always_inline void
take_tuples(BhjHeapPages *pages, Buffer buffer, const char *next_page, bool all_visible)
{
	BhjHeapTuples *tuples = &pages->tuples;
	const char *page = BufferGetPage(buffer);
	const ItemIdData *items = ((const PageHeaderData *) page)->pd_linp;
	size_t nitems = PageGetMaxOffsetNumber((Page) page);
	size_t step = (BLCKSZ - LINE_POINTER_LINES * CACHE_LINE) / Max(nitems, 1);
	const char *fetched = next_page + LINE_POINTER_LINES * CACHE_LINE;
	const char *fetch_to = fetched;
	bool may_repeat = IsMVCCSnapshot(pages->scan->rs_snapshot) && !pages->serializable;
	uint64 known_visible = PG_UINT64_MAX;
	size_t count = tuples->count;
	int min_attributes = tuples->min_attributes;
	uint16 infomask = 0;

	for (size_t i = 0; i < nitems; i++)
	{
		HeapTupleHeader header = (HeapTupleHeader) (page + items[i].lp_off);

		/* Spread over the loop, because the processor queues only so many. */
		for (fetch_to += step; fetched < fetch_to; fetched += CACHE_LINE)
			bhj_prefetch(fetched);
		if (!ItemIdIsNormal(&items[i]))
			continue;

		/* Rows that were written together are mostly neighbours, and need only one check. */
		if (!all_visible && visibility_of(header) != known_visible)
		{
			if (!check_visibility(pages, buffer, (OffsetNumber) (i + FirstOffsetNumber)))
				continue;
			if (may_repeat && (header->t_infomask & SETTLED) == SETTLED)
				known_visible = visibility_of(header);
		}

		infomask |= header->t_infomask;
		min_attributes = Min(min_attributes, HeapTupleHeaderGetNatts(header));
		tuples->headers[count] = header;
		tuples->data[count++] = (const char *) header + header->t_hoff;
	}
	tuples->count = (int) count;
	tuples->min_attributes = min_attributes;
	tuples->any_nulls |= (infomask & HEAP_HASNULL) != 0;
	tuples->any_external |= (infomask & HEAP_HASEXTERNAL) != 0;
}

/* Adds the next pinned page to the batch.  Returns false if there may be no room for it. */
static bool
take_page(BhjHeapPages *pages)
{
	Relation relation = pages->scan->rs_rd;
	Snapshot snapshot = pages->scan->rs_snapshot;
	Buffer buffer = pages->pinned[pages->nused];
	Page page = BufferGetPage(buffer);
	Page next_page = BufferGetPage(pages->pinned[Min(pages->nused + 1, pages->npinned - 1)]);
	bool fits;

	CHECK_FOR_INTERRUPTS();
	heap_page_prune_opt(relation, buffer);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	TestForOldSnapshot(snapshot, relation, page);

	fits = pages->tuples.count + PageGetMaxOffsetNumber(page) <= BHJ_BATCH_ROWS;
	if (!fits && pages->tuples.count == 0)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("too many line pointers in block %u of relation \"%s\"",
					   BufferGetBlockNumber(buffer), RelationGetRelationName(relation)));

	/* On a standby the page's flag cannot be trusted; see core's heapam.c. */
	if (fits && PageIsAllVisible(page) && IsMVCCSnapshot(snapshot) &&
		!snapshot->takenDuringRecovery && !pages->serializable)
		take_tuples(pages, buffer, next_page, true);
	else if (fits)
		take_tuples(pages, buffer, next_page, false);

	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	pages->nused += fits;
	return fits;
}

/* Replaces pages->tuples.  Returns false at the end of the scan. */
bool
bhj_heap_pages_next(BhjHeapPages *pages)
{
	Relation relation = pages->scan->rs_rd;
	BhjHeapTuples *tuples = &pages->tuples;

	pages->serializable = CheckForSerializableConflictOutNeeded(relation, pages->scan->rs_snapshot);
	tuples->count = 0;
	tuples->min_attributes = MaxTupleAttributeNumber;
	tuples->any_nulls = tuples->any_external = false;

	do
	{
		release_used(pages);
		while (pages->nused < pages->page_limit && pin_ahead(pages) && take_page(pages))
			;

		/* Start with one page, which may be all that a LIMIT needs. */
		pages->page_limit = Min(pages->page_limit * 2,
								Max(pages->max_pages - PAGES_AHEAD, pages->max_pages / 2 + 1));
	} while (tuples->count == 0 && pages->nused > 0);

	if (pgstat_should_count_relation(relation))
		relation->pgstat_info->BHJ_TUPLES_RETURNED += tuples->count;
	return tuples->count > 0;
}
