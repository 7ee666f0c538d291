/*
 * top_n.c
 *	  Drops the rows that ORDER BY ... LIMIT will not keep.
 *
 * Core's bounded sort copies each row before it compares it.  Here a heap holds the best n
 * values of the first sort key, and a row whose key is worse than all of them goes before its
 * other columns are read.  Ties pass, for the later keys to decide.
 */
#include "postgres.h"

#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/sortsupport.h"

#include "batch/top_n.h"

/* Input that comes nearly in reverse order would only be sorted twice. */
#define TRIAL_ROWS 65536
#define MOST_PASSED 0.5

struct BhjTopN
{
	BhjSortBound bound;
	BhjType type;
	SortSupportData order;
	binaryheap *best; /* non-null values, the worst on top */
	MemoryContext memory;
	double rows_in;
	double rows_out;
};

static int
compare_values(Datum left, Datum right, void *order)
{
	return ApplySortComparator(left, false, right, false, order);
}

BhjTopN *
bhj_top_n_create(BhjSortBound bound)
{
	BhjTopN *top = palloc0(sizeof(BhjTopN));

	top->bound = bound;
	top->type = bhj_type(bound.type);
	top->order.ssup_cxt = CurrentMemoryContext;
	top->order.ssup_collation = bound.collation;
	top->order.ssup_nulls_first = bound.nulls_first;
	top->best = binaryheap_allocate(bound.count, compare_values, &top->order);
	top->memory = AllocSetContextCreate(CurrentMemoryContext, "bhj top n", ALLOCSET_DEFAULT_SIZES);
	return top;
}

static void
replace_worst(BhjTopN *top, Datum value)
{
	Datum worst = binaryheap_first(top->best);

	binaryheap_replace_first(top->best, bhj_copy_value(value, top->type, top->memory));
	if (!top->type.by_value)
		pfree(DatumGetPointer(worst));
}

static inline bool
may_be_kept(BhjTopN *top, Datum value, bool isnull)
{
	int order;

	if (top->best->bh_size < top->bound.count)
	{
		if (!isnull)
			binaryheap_add(top->best, bhj_copy_value(value, top->type, top->memory));
		return true;
	}

	order = ApplySortComparator(value, isnull, top->best->bh_nodes[0], false, &top->order);
	if (order < 0 && !isnull)
		replace_worst(top, value);
	return order <= 0;
}

/* Returns how many rows it removed. */
int
bhj_top_n_filter(BhjTopN *top, BhjBatch *batch)
{
	BhjSelection selection = batch->selection;
	BhjSelection kept = {selection.rows, 0};
	MemoryContext caller;
	BhjVector keys;

	if ((top->rows_in > TRIAL_ROWS && top->rows_out > top->rows_in * MOST_PASSED) ||
		MemoryContextMemAllocated(top->memory, false) > (Size) work_mem * 1024)
		return 0;

	/* This can fail, and core's sort does not try it until it runs. */
	if (top->order.comparator == NULL)
		PrepareSortSupportFromOrderingOp(top->bound.opno, &top->order);

	keys = bhj_batch_vector(batch, top->bound.column);
	caller = MemoryContextSwitchTo(batch->memory);
	bhj_foreach_row(row, selection)
	{
		bhj_select_if(&kept, row, may_be_kept(top, keys.values[row], bhj_is_null(keys, row)));
		CHECK_FOR_INTERRUPTS();
	}
	MemoryContextSwitchTo(caller);

	top->rows_in += selection.count;
	top->rows_out += kept.count;
	batch->selection = kept;
	return selection.count - kept.count;
}

void
bhj_top_n_reset(BhjTopN *top)
{
	binaryheap_reset(top->best);
	MemoryContextReset(top->memory);
	top->rows_in = top->rows_out = 0;
}
