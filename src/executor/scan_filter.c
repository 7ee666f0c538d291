/*
 * scan_filter.c
 *	  Runs a scan's filters in the order that removes the most rows for the least work.
 *
 * The order follows what is measured, not what the planner guessed.  A key filter that removes
 * little is dropped, since its join will do the lookup anyway, and is tried again now and then in
 * case the data are clustered.
 */
#include "postgres.h"

#include "batch/heap.h"
#include "executor/scan_filter.h"

#define REORDER_INTERVAL 32
#define RETRY_INTERVAL 256
#define MOST_PASSED 0.9

/* In the units of BhjExpr.cost. */
#define HASH_LOOKUP_COST 6

static BhjScanFilter *
add_filter(BhjScanFilters *filters)
{
	BhjScanFilter *filter = palloc0(sizeof(BhjScanFilter));

	filters->filters = lappend(filters->filters, filter);
	return filter;
}

void
bhj_scan_filters_add_qual(BhjScanFilters *filters, BhjExpr *qual, Expr *source, TupleDesc desc)
{
	BhjScanFilter *filter = add_filter(filters);
	int last_column = bms_prev_member(bhj_columns_of((Node *) source), -1);

	filter->qual = qual;
	filter->cost = qual->cost + bhj_heap_column_cost(desc, last_column);
}

void
bhj_scan_filters_add_keys(BhjScanFilters *filters, BhjKeyFilter *keys, const int *columns,
						  TupleDesc desc)
{
	BhjScanFilter *filter = add_filter(filters);

	filter->keys = keys;
	filter->key_columns = columns;
	filter->key_vectors = palloc(keys->probe->nkeys * sizeof(BhjVector));
	for (int i = 0; i < keys->probe->nkeys; i++)
		filter->cost += 1 + bhj_heap_column_cost(desc, columns[i]);
}

/* A filter that has not been measured is taken to pass half. */
static double
share_passed(const BhjScanFilter *filter)
{
	return (filter->rows_out + 1) / (filter->rows_in + 2);
}

static double
merit(const BhjScanFilter *filter)
{
	int cost = filter->cost;

	if (filter->keys != NULL && filter->keys->active &&
		filter->keys->probe->table->header->layout == BHJ_LAYOUT_HASH)
		cost += HASH_LOOKUP_COST;
	return (1 - share_passed(filter)) / cost;
}

static int
compare_merit(const ListCell *left, const ListCell *right)
{
	double difference = merit(lfirst(right)) - merit(lfirst(left));

	return (difference > 0) - (difference < 0);
}

static void
reorder(BhjScanFilters *filters)
{
	ListCell *cell;

	list_sort(filters->filters, compare_merit);
	foreach(cell, filters->filters)
	{
		BhjScanFilter *filter = lfirst(cell);

		if (filters->batches % RETRY_INTERVAL == 0)
			filter->dropped = false;
		else if (filter->keys != NULL && share_passed(filter) > MOST_PASSED)
			filter->dropped = true;
		filter->rows_in /= 2;
		filter->rows_out /= 2;
	}
}

static void
apply_keys(BhjScanFilter *filter, BhjBatch *batch)
{
	BhjProbe *probe = filter->keys->probe;

	for (int i = 0; i < probe->nkeys; i++)
		filter->key_vectors[i] = bhj_batch_vector(batch, filter->key_columns[i]);
	batch->selection =
		bhj_probe_find(probe, filter->key_vectors, batch->selection, batch->selection.rows);
	filter->keys->batch_id = batch->id;
}

/* Counts the rows that quals remove in the node's nfiltered1, and the others in nfiltered2. */
void
bhj_scan_filters_apply(BhjScanFilters *filters, BhjBatch *batch, PlanState *node)
{
	uint64 batches = ++filters->batches;
	ListCell *cell;

	/* Often at first, then at intervals. */
	if ((batches & (batches - 1)) == 0 || batches % REORDER_INTERVAL == 0)
		reorder(filters);

	foreach(cell, filters->filters)
	{
		BhjScanFilter *filter = lfirst(cell);
		int before = batch->selection.count;

		if (before == 0)
			break;
		if (filter->qual != NULL)
		{
			bhj_expr_filter(filter->qual, batch);
			InstrCountFiltered1(node, before - batch->selection.count);
		}
		else if (filter->keys->active && !filter->dropped)
		{
			apply_keys(filter, batch);
			InstrCountFiltered2(node, before - batch->selection.count);
		}
		else
			continue;
		filter->rows_in += before;
		filter->rows_out += batch->selection.count;
	}
}
