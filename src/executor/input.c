/*
 * input.c
 *	  Takes batches from any child: as they are from bhj's nodes, also through an Append, and by
 *	  copying rows from all others.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "utils/memutils.h"

#include "executor/prune.h"

typedef struct Adapter
{
	int ncolumns;
	BhjType *types;
	BhjBatchMaker maker;
} Adapter;

struct BhjInput
{
	PlanState *child;
	List *producers;
	BhjStockScans stock_scans;
	Adapter *adapter; /* made when the first row comes */
	MemoryContext memory;
	bool one_row_at_a_time;

	BhjBatch *held; /* a batch that came while rows were being copied */
	bool finished;
};

static void
add_producer(BhjInput *input, PlanState *node)
{
	BhjProducer *producer = bhj_producer_give_batches(node);

	if (producer != NULL)
		input->producers = lappend(input->producers, producer);
	else if (node != input->child)
		bhj_stock_scans_add(&input->stock_scans, node);
}

BhjInput *
bhj_input_create(PlanState *child)
{
	BhjInput *input = palloc0(sizeof(BhjInput));

	input->child = child;
	input->memory = CurrentMemoryContext;
	if (IsA(child, AppendState))
	{
		for (int i = 0; i < ((AppendState *) child)->as_nplans; i++)
			add_producer(input, ((AppendState *) child)->appendplans[i]);
	}
	else
		add_producer(input, child);
	return input;
}

static BhjVector
fetch_copied(BhjColumn *column, const BhjBatch *batch)
{
	BhjVector vector = column->space;
	bool any_null = false;

	bhj_foreach_row(row, batch->selection)
		any_null |= vector.nulls[row];
	return (BhjVector){vector.values, any_null ? vector.nulls : NULL};
}

static Adapter *
create_adapter(BhjInput *input)
{
	MemoryContext caller = MemoryContextSwitchTo(input->memory);
	TupleDesc desc = ExecGetResultType(input->child);
	Adapter *adapter = palloc(sizeof(Adapter));
	BhjColumn **columns = palloc(desc->natts * sizeof(BhjColumn *));

	adapter->ncolumns = desc->natts;
	adapter->types = palloc(desc->natts * sizeof(BhjType));
	for (int i = 0; i < desc->natts; i++)
	{
		adapter->types[i] = bhj_type(TupleDescAttr(desc, i)->atttypid);
		columns[i] = bhj_column_create(sizeof(BhjColumn), fetch_copied);
		columns[i]->space = bhj_vector_create(input->memory);
	}
	bhj_batch_maker_init(&adapter->maker, columns);
	if (input->one_row_at_a_time)
		adapter->maker.max_size = 1;
	MemoryContextSwitchTo(caller);
	return adapter;
}

/* Returns the child's next row.  A batch is put in input->held. */
static TupleTableSlot *
pull(BhjInput *input)
{
	PlanState *child = input->child;
	TupleTableSlot *slot = ExecProcNode(child);

	input->finished = TupIsNull(slot);
	input->held = input->finished ? NULL : bhj_token_batch(slot);
	if (input->held != NULL && child->instrument != NULL && IsA(child, AppendState))
		child->instrument->tuplecount += input->held->selection.count - 1;
	return input->finished || input->held != NULL ? NULL : slot;
}

static BhjBatch *
copy_rows(BhjInput *input, TupleTableSlot *slot)
{
	Adapter *adapter = input->adapter;
	BhjBatch *batch = bhj_batch_begin(&adapter->maker);
	int count = 0;

	do
	{
		slot_getsomeattrs(slot, adapter->ncolumns);
		for (int i = 0; i < adapter->ncolumns; i++)
		{
			BhjVector space = batch->columns[i]->space;

			space.nulls[count] = slot->tts_isnull[i];
			space.values[count] =
				slot->tts_isnull[i] ?
					0 :
					bhj_copy_value(slot->tts_values[i], adapter->types[i], batch->memory);
		}
	} while (++count < adapter->maker.size &&
			 MemoryContextMemAllocated(batch->memory, false) <= BHJ_BATCH_MEMORY &&
			 (slot = pull(input)) != NULL);

	batch->selection = bhj_select_all(adapter->maker.rows, count);
	return batch;
}

/* Returns a batch that is not empty, or NULL at the end. */
BhjBatch *
bhj_input_next(BhjInput *input)
{
	BhjBatch *batch;

	if (input->held == NULL && !input->finished)
	{
		TupleTableSlot *slot;

		bhj_stock_scans_prune(&input->stock_scans);
		slot = pull(input);
		if (slot != NULL)
		{
			if (input->adapter == NULL)
				input->adapter = create_adapter(input);
			return copy_rows(input, slot);
		}
	}
	batch = input->held;
	input->held = NULL;
	return batch;
}

void
bhj_input_rescan(BhjInput *input)
{
	input->held = NULL;
	input->finished = false;
	bhj_stock_scans_rescan(&input->stock_scans);

	/* Otherwise ExecProcNode does it. */
	if (input->child->chgParam == NULL)
		ExecReScan(input->child);
}

/* Offers a filter on some of the child's output columns to the nodes that make them. */
void
bhj_input_add_key_filter(BhjInput *input, BhjKeyFilter *filter, const int *columns)
{
	int nkeys = filter->probe->nkeys;
	ListCell *cell;

	bhj_stock_scans_add_key_filter(&input->stock_scans, filter, columns);
	foreach(cell, input->producers)
	{
		BhjProducer *producer = lfirst(cell);
		List *targetlist = producer->node.ss.ps.plan->targetlist;
		int *sources = palloc(nkeys * sizeof(int));
		bool plain = true;

		for (int i = 0; i < nkeys; i++)
		{
			sources[i] = bhj_plain_column(list_nth_node(TargetEntry, targetlist, columns[i])->expr);
			plain &= sources[i] >= 0;
		}
		if (plain)
			producer->methods->add_key_filter(producer, filter, sources);
	}
}

/* Nothing is known of what a stock child may do for its next row, so it is never asked early. */
void
bhj_input_limit_look_ahead(BhjInput *input, bool can_fail_above)
{
	ListCell *cell;

	input->one_row_at_a_time = true;
	if (input->adapter != NULL)
		input->adapter->maker.max_size = 1;

	foreach(cell, input->producers)
	{
		BhjProducer *producer = lfirst(cell);

		producer->methods->limit_look_ahead(
			producer, can_fail_above || bhj_projection_can_fail(producer->projection));
	}
}
