/*
 * scan.c
 *	  BatchScan: a sequential scan of a heap table that gives batches.
 *
 * It reads a few pages and applies the filters that cannot fail to all of their tuples.  The
 * survivors then leave in slices, as small as the nodes above need them to be.  Quals that can fail
 * see only a slice, in their given order, so they run after every security qual that preceded them
 * and never on a row that a LIMIT would not reach.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/parallel.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "batch/heap.h"
#include "executor/explain.h"
#include "executor/plan.h"
#include "executor/prune.h"
#include "executor/scan_filter.h"

/* What the out-of-line values of one column of a slice may expand to. */
#define MAX_SLICE_TOAST (4 * BHJ_BATCH_MEMORY)

/*
 * Stock reads one row before it finds a build side empty.  So until a row has passed, quals that
 * can fail see one at a time, for up to this many rows.
 */
#define MAX_SINGLE_ROWS 1024

/* Exists only during a scan, since a partitioned table has a node for each partition. */
typedef struct Reading
{
	MemoryContext memory;
	BhjHeapPages *pages;
	BhjBatchMaker whole;
	BhjBatchMaker slice;
	BhjColumn **slice_columns;
	BhjSelection waiting; /* of the whole batch, not yet in a slice */
	List *varlenas;		  /* the numbers of such columns */
	int single_rows;	  /* slices of one row still to give */
} Reading;

/* A column of a slice.  Deforming cannot fail, so it is done once for the whole batch. */
typedef struct SliceColumn
{
	BhjColumn column;
	const BhjBatch *whole;
	int index;
} SliceColumn;

typedef struct SharedScan
{
	pg_atomic_uint64 leader_blocks;
	ParallelTableScanDescData core; /* of variable size */
} SharedScan;

typedef struct ScanNode
{
	BhjProducer producer;
	BhjScanFilters filters;
	List *failing_quals;
	bool has_key_filter;
	BhjPruner pruner;
	int max_slice;
	pg_atomic_uint64 *leader_blocks; /* if workers may leave the last blocks to the leader */

	Reading *reading;
	bool finished;
} ScanNode;

static List *
quals_of(const ScanNode *scan)
{
	return ((CustomScan *) scan->producer.node.ss.ps.plan)->custom_exprs;
}

static BhjVector
fetch_sliced(BhjColumn *column, const BhjBatch *batch)
{
	return bhj_batch_vector(((SliceColumn *) column)->whole, ((SliceColumn *) column)->index);
}

static BhjColumn **
create_slice_columns(const BhjBatch *whole, const Bitmapset *used)
{
	BhjColumn **columns = palloc0(Max(bms_prev_member(used, -1) + 1, 0) * sizeof(BhjColumn *));

	for (int i = -1; (i = bms_next_member(used, i)) >= 0;)
	{
		SliceColumn *column = bhj_column_create(sizeof(SliceColumn), fetch_sliced);

		column->whole = whole;
		column->index = i;
		columns[i] = &column->column;
	}
	return columns;
}

static void
start_reading(ScanNode *scan)
{
	ScanState *state = &scan->producer.node.ss;
	Bitmapset *used;
	BhjColumn **columns;
	MemoryContext caller;

	if (state->ss_currentScanDesc == NULL)
		state->ss_currentScanDesc =
			table_beginscan(state->ss_currentRelation, state->ps.state->es_snapshot, 0, NULL);

	caller = MemoryContextSwitchTo(
		AllocSetContextCreate(state->ps.state->es_query_cxt, "bhj scan", ALLOCSET_DEFAULT_SIZES));
	scan->reading = palloc0(sizeof(Reading));
	scan->reading->memory = CurrentMemoryContext;
	scan->reading->pages = bhj_heap_pages_begin(state->ss_currentScanDesc, scan->leader_blocks);

	used = bhj_columns_of((Node *) list_make2(state->ps.plan->targetlist, quals_of(scan)));
	columns = bhj_heap_columns(&scan->reading->pages->tuples,
							   RelationGetDescr(state->ss_currentRelation), used);
	bhj_batch_maker_init(&scan->reading->whole, columns);
	bhj_batch_maker_init(&scan->reading->slice, columns);
	scan->reading->slice_columns = create_slice_columns(&scan->reading->whole.batch, used);
	scan->reading->slice.max_size = scan->max_slice;
	scan->reading->single_rows = scan->failing_quals != NIL ? MAX_SINGLE_ROWS : 0;
	for (int i = -1; (i = bms_next_member(used, i)) >= 0;)
	{
		if (TupleDescAttr(RelationGetDescr(state->ss_currentRelation), i)->attlen == -1)
			scan->reading->varlenas = lappend_int(scan->reading->varlenas, i);
	}
	MemoryContextSwitchTo(caller);
}

static void
stop_reading(ScanNode *scan)
{
	if (scan->reading == NULL)
		return;
	bhj_heap_pages_end(scan->reading->pages);
	MemoryContextDelete(scan->reading->memory);
	scan->reading = NULL;
}

static bool
read_pages(ScanNode *scan)
{
	Reading *reading = scan->reading;
	BhjBatch *batch;

	if (!bhj_heap_pages_next(reading->pages))
		return false;
	batch = bhj_batch_begin(&reading->whole);
	batch->selection = bhj_select_all(reading->whole.rows, reading->pages->tuples.count);
	bhj_scan_filters_apply(&scan->filters, batch, &scan->producer.node.ss.ps);
	reading->waiting = batch->selection;
	return true;
}

/*
 * How many of the first count waiting rows are small enough to go together.  The batch maker learns
 * of large values only after a whole batch of them has been computed from.
 */
static int
count_within_toast_limit(const Reading *reading, int count)
{
	ListCell *cell;

	foreach(cell, reading->varlenas)
	{
		BhjVector vector = bhj_batch_vector(&reading->whole.batch, lfirst_int(cell));
		Size bytes = 0;
		int taken = 0;

		while (taken < count && bytes < MAX_SLICE_TOAST)
		{
			BhjRow row = reading->waiting.rows[taken++];

			if (!bhj_is_null(vector, row) &&
				VARATT_IS_EXTERNAL(DatumGetPointer(vector.values[row])))
				bytes += toast_raw_datum_size(vector.values[row]);
		}
		count = taken;
	}
	return count;
}

static BhjBatch *
take_slice(Reading *reading)
{
	BhjBatch *slice = bhj_batch_begin(&reading->slice);
	int count = Min(reading->waiting.count, reading->slice.size);

	if (reading->single_rows > 0)
	{
		reading->single_rows--;
		count = reading->slice.size = 1;
	}
	else if (reading->pages->tuples.any_external)
		count = count_within_toast_limit(reading, count);

	/* As a rule there is just one, which goes on narrowing the same batch. */
	if (count == reading->whole.batch.selection.count)
	{
		slice->id = reading->whole.batch.id;
		slice->columns = reading->whole.batch.columns;
		slice->selection = reading->waiting;
	}
	else
	{
		slice->columns = reading->slice_columns;
		slice->selection.count = count;
		memcpy(slice->selection.rows, reading->waiting.rows, count * sizeof(BhjRow));
	}
	reading->waiting.rows += count;
	reading->waiting.count -= count;
	return slice;
}

static BhjBatch *
scan_next(BhjProducer *producer)
{
	ScanNode *scan = (ScanNode *) producer;

	if (!scan->finished && bhj_pruner_rules_out(&scan->pruner))
	{
		stop_reading(scan);
		scan->finished = true;
	}
	if (scan->finished)
		return NULL;
	if (scan->reading == NULL)
		start_reading(scan);

	while (scan->reading->waiting.count > 0 || read_pages(scan))
	{
		BhjBatch *slice;
		int removed;

		if (scan->reading->waiting.count == 0)
			continue;
		slice = take_slice(scan->reading);
		removed = bhj_exprs_filter(scan->failing_quals, slice);
		InstrCountFiltered1(scan, removed);
		if (slice->selection.count > 0)
		{
			scan->reading->single_rows = 0;
			return slice;
		}
	}

	stop_reading(scan);
	scan->finished = true;
	return NULL;
}

static void
scan_add_key_filter(BhjProducer *producer, BhjKeyFilter *filter, const int *columns)
{
	ScanNode *scan = (ScanNode *) producer;

	bhj_pruner_add(&scan->pruner, filter, columns);
	if (filter->prunes_only)
		return;
	scan->has_key_filter = true;
	bhj_scan_filters_add_keys(&scan->filters, filter, columns,
							  RelationGetDescr(producer->node.ss.ss_currentRelation));
}

static void
scan_limit_look_ahead(BhjProducer *producer, bool can_fail_above)
{
	ScanNode *scan = (ScanNode *) producer;

	if (can_fail_above || scan->failing_quals != NIL)
		scan->max_slice = 1;
}

static void
scan_begin(CustomScanState *node, EState *estate, int eflags)
{
	ScanNode *scan = (ScanNode *) node;
	ListCell *cell;

	scan->producer.scope = bhj_expr_scope(&node->ss, false);
	scan->max_slice = BHJ_BATCH_ROWS;
	scan->pruner.scan = &node->ss;
	foreach(cell, quals_of(scan))
	{
		BhjExpr *qual = bhj_expr_compile(scan->producer.scope, lfirst(cell));

		if (qual->can_fail)
			scan->failing_quals = lappend(scan->failing_quals, qual);
		else
			bhj_scan_filters_add_qual(&scan->filters, qual, lfirst(cell),
									  RelationGetDescr(node->ss.ss_currentRelation));
	}
}

static void
scan_end(CustomScanState *node)
{
	stop_reading((ScanNode *) node);
	if (node->ss.ss_currentScanDesc != NULL)
		table_endscan(node->ss.ss_currentScanDesc);
}

static void
scan_rescan(CustomScanState *node)
{
	ScanNode *scan = (ScanNode *) node;

	stop_reading(scan);
	scan->finished = false;
	bhj_pruner_rescan(&scan->pruner);
	bhj_producer_rescan(&scan->producer);
	if (node->ss.ss_currentScanDesc != NULL)
		table_rescan(node->ss.ss_currentScanDesc, NULL);
}

static Size
scan_estimate_dsm(CustomScanState *node, ParallelContext *pcxt)
{
	return offsetof(SharedScan, core) +
		   table_parallelscan_estimate(node->ss.ss_currentRelation, node->ss.ps.state->es_snapshot);
}

static void
scan_initialize_worker(CustomScanState *node, shm_toc *toc, void *coordinate)
{
	SharedScan *shared = coordinate;

	/* A Gather that is run again after a shutdown makes a new segment. */
	scan_end(node);
	node->ss.ss_currentScanDesc =
		table_beginscan_parallel(node->ss.ss_currentRelation, &shared->core);
	if (((BhjScanOptions *) bhj_options(node->ss.ps.plan))->is_last)
		((ScanNode *) node)->leader_blocks = &shared->leader_blocks;
}

static void
scan_initialize_dsm(CustomScanState *node, ParallelContext *pcxt, void *coordinate)
{
	SharedScan *shared = coordinate;

	pg_atomic_init_u64(&shared->leader_blocks, 0);
	table_parallelscan_initialize(node->ss.ss_currentRelation, &shared->core,
								  node->ss.ps.state->es_snapshot);
	scan_initialize_worker(node, pcxt->toc, coordinate);
}

static void
scan_reinitialize_dsm(CustomScanState *node, ParallelContext *pcxt, void *coordinate)
{
	table_parallelscan_reinitialize(node->ss.ss_currentRelation,
									&((SharedScan *) coordinate)->core);
}

static void
scan_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	ScanNode *scan = (ScanNode *) node;

	bhj_explain_quals("Filter", quals_of(scan), &node->ss.ps, ancestors, es);
	if (quals_of(scan) != NIL)
		bhj_explain_removed("Rows Removed by Filter", BHJ_NFILTERED1, &node->ss.ps, es);
	if (scan->has_key_filter)
		bhj_explain_removed("Rows Removed by Key Filter", BHJ_NFILTERED2, &node->ss.ps, es);
}

static Node *
scan_create(CustomScan *plan)
{
	static const BhjProducerMethods producer_methods = {
		.next = scan_next,
		.add_key_filter = scan_add_key_filter,
		.limit_look_ahead = scan_limit_look_ahead,
	};
	static const CustomExecMethods node_methods = {
		.CustomName = "BatchScan",
		.BeginCustomScan = scan_begin,
		.ExecCustomScan = bhj_producer_exec,
		.EndCustomScan = scan_end,
		.ReScanCustomScan = scan_rescan,
		.EstimateDSMCustomScan = scan_estimate_dsm,
		.InitializeDSMCustomScan = scan_initialize_dsm,
		.ReInitializeDSMCustomScan = scan_reinitialize_dsm,
		.InitializeWorkerCustomScan = scan_initialize_worker,
		.ExplainCustomScan = scan_explain,
	};

	return bhj_producer_create(sizeof(ScanNode), &node_methods, &producer_methods);
}

const CustomScanMethods bhj_scan_methods = {"BatchScan", scan_create};
