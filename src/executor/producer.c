/*
 * producer.c
 *	  Hands a node's batches to its parent: whole to a bhj node, a row at a time to any other.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "executor/plan.h"
#include "executor/producer.h"

/* A column of the batch, and where its value goes in the slot. */
typedef struct OutputColumn
{
	int source;
	int target;
	BhjVector vector;
} OutputColumn;

typedef struct BhjRowOutput
{
	TupleTableSlot *slot;
	ProjectionInfo *projection; /* NULL if slot is the result */
	BhjSelection remaining;
	int ncolumns;
	OutputColumn columns[FLEXIBLE_ARRAY_MEMBER];
} BhjRowOutput;

/* Only its address matters. */
static const TupleTableSlotOps token_ops = {0};

void *
bhj_producer_create(Size size, const CustomExecMethods *node_methods,
					const BhjProducerMethods *methods)
{
	BhjProducer *producer = (BhjProducer *) newNode(size, T_CustomScanState);
	TupleTableSlot token = {.type = T_TupleTableSlot, .tts_ops = &token_ops};

	producer->node.methods = node_methods;
	producer->methods = methods;
	memcpy(&producer->token.slot, &token, sizeof(token));
	return producer;
}

/* Returns the node as a producer that now gives batches, or NULL if it can give only rows. */
BhjProducer *
bhj_producer_give_batches(PlanState *node)
{
	BhjProducer *producer = (BhjProducer *) node;
	List *targetlist = node->plan->targetlist;

	if (!bhj_is_node(node->plan, &bhj_scan_methods) && !bhj_is_node(node->plan, &bhj_join_methods))
		return NULL;

	/* A lazy column is not evaluated for every row.  Core has already set up any SubPlan. */
	if (contain_volatile_functions((Node *) targetlist) || contain_subplans((Node *) targetlist))
		return NULL;

	producer->projection = bhj_projection_create(producer->scope, targetlist);
	return producer;
}

/* Returns NULL if the slot is an ordinary row. */
BhjBatch *
bhj_token_batch(const TupleTableSlot *slot)
{
	return slot->tts_ops == &token_ops ? ((const BhjToken *) slot)->batch : NULL;
}

static TupleTableSlot *
next_batch(BhjProducer *producer)
{
	Instrumentation *instrument = producer->node.ss.ps.instrument;
	BhjBatch *batch = producer->methods->next(producer);

	if (batch == NULL)
		return NULL;

	/* Core counts the token as one row. */
	if (instrument != NULL)
		instrument->tuplecount += batch->selection.count - 1;
	producer->token.batch = bhj_project(producer->projection, batch);
	return &producer->token.slot;
}

/* A target list of plain columns needs no projection: they go straight into the result slot. */
static BhjRowOutput *
create_row_output(ScanState *node)
{
	List *targetlist = node->ps.plan->targetlist;
	Bitmapset *used = bhj_columns_of((Node *) targetlist);
	int most = Max(list_length(targetlist), bms_num_members(used));
	BhjRowOutput *output = palloc0(offsetof(BhjRowOutput, columns) + most * sizeof(OutputColumn));
	int source = -1;
	ListCell *cell;

	output->slot = node->ps.ps_ResultTupleSlot;
	foreach(cell, targetlist)
	{
		OutputColumn column = {bhj_plain_column(lfirst_node(TargetEntry, cell)->expr),
							   foreach_current_index(cell)};

		if (column.source < 0)
			output->projection = node->ps.ps_ProjInfo;
		output->columns[output->ncolumns++] = column;
	}
	if (output->projection == NULL)
		return output;

	output->slot = node->ss_ScanTupleSlot;
	output->ncolumns = 0;
	while ((source = bms_next_member(used, source)) >= 0)
		output->columns[output->ncolumns++] = (OutputColumn){source, source};
	return output;
}

static pg_noinline bool
load_rows(BhjProducer *producer)
{
	BhjBatch *batch = producer->methods->next(producer);
	BhjRowOutput *output = producer->rows;

	if (batch == NULL)
		return false;
	if (output == NULL)
		output = producer->rows = create_row_output(&producer->node.ss);

	for (int i = 0; i < output->ncolumns; i++)
		output->columns[i].vector = bhj_batch_vector(batch, output->columns[i].source);
	output->remaining = batch->selection;
	return true;
}

TupleTableSlot *
bhj_producer_exec(CustomScanState *node)
{
	BhjProducer *producer = (BhjProducer *) node;
	BhjRowOutput *output;
	TupleTableSlot *slot;
	size_t row;

	if (producer->projection != NULL)
		return next_batch(producer);
	if ((producer->rows == NULL || producer->rows->remaining.count == 0) && !load_rows(producer))
		return NULL;

	output = producer->rows;
	row = *output->remaining.rows++;
	output->remaining.count--;

	/* ExecClearTuple and ExecStoreVirtualTuple, without the calls. */
	slot = output->slot;
	if (unlikely(TTS_SHOULDFREE(slot)))
		ExecClearTuple(slot);
	slot->tts_flags &= ~TTS_FLAG_EMPTY;
	slot->tts_nvalid = (AttrNumber) slot->tts_tupleDescriptor->natts;

	for (int i = 0; i < output->ncolumns; i++)
	{
		OutputColumn column = output->columns[i];

		slot->tts_values[column.target] = column.vector.values[row];
		slot->tts_isnull[column.target] = bhj_is_null(column.vector, row);
	}
	if (output->projection == NULL)
		return slot;

	ResetExprContext(node->ss.ps.ps_ExprContext);
	node->ss.ps.ps_ExprContext->ecxt_scantuple = slot;
	return ExecProject(output->projection);
}

void
bhj_producer_rescan(BhjProducer *producer)
{
	producer->scope->execution = bhj_next_id();
	if (producer->rows != NULL)
		producer->rows->remaining.count = 0;
}
