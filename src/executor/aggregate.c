/*
 * aggregate.c
 *	  BatchAggregate: makes partial aggregates of batches, for core's Finalize step.
 *
 * When its memory is full it gives all the groups that it has and starts again.  Finalize merges
 * the results that belong together, and spills if it must.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "batch/groups.h"
#include "executor/accumulator.h"
#include "executor/explain.h"
#include "executor/plan.h"
#include "executor/producer.h"

/* The rest is for what the last batch may add. */
#define USABLE_MEMORY 0.9
#define MIN_GROWTH 1.1

typedef struct AggregateNode
{
	CustomScanState node;
	BhjExprScope *scope;
	BhjInput *input;
	int ninput_columns;
	int nkeys;
	int *key_columns;
	List *accumulators;
	List *sources; /* for each Aggref, the first that has the same state */

	Size memory_limit;
	ExprContext *states;
	BhjGroups *groups; /* NULL without GROUP BY */
	uint32 capacity;   /* of the accumulators */
	uint32 ngroups;
	uint32 next_group;
	bool input_ended;
} AggregateNode;

static void
define_keys(AggregateNode *self, Plan *plan)
{
	Bitmapset *used = bhj_columns_of((Node *) plan->targetlist);
	TupleDesc desc = ExecGetResultType(outerPlanState(self));
	BhjType *types = palloc(self->ninput_columns * sizeof(BhjType));

	self->key_columns = palloc(self->ninput_columns * sizeof(int));
	for (int i = 0; i < self->ninput_columns; i++)
	{
		if (!bms_is_member(i, used))
			continue;
		types[self->nkeys] = bhj_type(TupleDescAttr(desc, i)->atttypid);
		self->key_columns[self->nkeys++] = i;
	}
	if (self->nkeys > 0)
		self->groups = bhj_groups_create(self->nkeys, self->key_columns, types, self->memory_limit);
}

static Aggref *
nth_aggref(const AggregateNode *self, int n)
{
	List *scan_tlist = ((CustomScan *) self->node.ss.ps.plan)->custom_scan_tlist;

	return castNode(Aggref, list_nth_node(TargetEntry, scan_tlist, self->ninput_columns + n)->expr);
}

static void
define_accumulators(AggregateNode *self, List *inputs)
{
	BhjAccumulator **by_aggref = palloc(list_length(inputs) * sizeof(BhjAccumulator *));

	for (int i = 0; i < list_length(inputs); i++)
	{
		Aggref *aggref = nth_aggref(self, i);
		int same = 0;

		while (nth_aggref(self, same)->aggtransno != aggref->aggtransno)
			same++;
		self->sources = lappend_int(self->sources, same);
		by_aggref[i] = same < i ? by_aggref[same] :
								  bhj_accumulator_create(self->scope, aggref, list_nth(inputs, i),
														 self->states);
		if (same == i)
			self->accumulators = lappend(self->accumulators, by_aggref[i]);
		bhj_accumulator_share(by_aggref[i], aggref);
	}
}

static void
aggregate_begin(CustomScanState *node, EState *estate, int eflags)
{
	AggregateNode *self = (AggregateNode *) node;
	Plan *plan = node->ss.ps.plan;

	outerPlanState(node) = ExecInitNode(outerPlan(plan), estate, eflags & ~EXEC_FLAG_REWIND);
	self->input = bhj_input_create(outerPlanState(node));
	self->ninput_columns = list_length(outerPlan(plan)->targetlist);
	self->scope = bhj_expr_scope(&node->ss, true);
	self->memory_limit = get_hash_memory_limit();
	self->states = CreateWorkExprContext(estate);
	define_keys(self, plan);
	define_accumulators(self, ((CustomScan *) plan)->custom_exprs);
}

static void
clear_groups(AggregateNode *self)
{
	ReScanExprContext(self->states);
	if (self->groups != NULL)
		bhj_groups_clear(self->groups);
	self->capacity = self->ngroups = self->next_group = 0;
}

static void
add_batch(AggregateNode *self, const BhjBatch *batch)
{
	uint32 numbers[BHJ_BATCH_ROWS];
	uint32 capacity = 1;
	ListCell *cell;

	self->ngroups = 1;
	if (self->groups != NULL)
	{
		bhj_groups_find(self->groups, batch, numbers);
		self->ngroups = bhj_groups_count(self->groups);
		capacity = bhj_groups_capacity(self->groups);
	}

	foreach(cell, self->accumulators)
	{
		if (self->capacity < capacity)
			bhj_accumulator_reserve(lfirst(cell), self->capacity, capacity);
		bhj_accumulate(lfirst(cell), batch, self->groups != NULL ? numbers : NULL);
	}
	self->capacity = capacity;
}

/* Makes room for one more batch's groups.  Returns false if the memory is used up. */
static bool
make_room(AggregateNode *self)
{
	double used;
	double capacity;

	/* One group gains nothing by starting again. */
	if (self->ngroups <= 1)
		return true;

	used = (double) (bhj_groups_bytes(self->groups) +
					 MemoryContextMemAllocated(self->states->ecxt_per_tuple_memory, true));
	if (self->ngroups + BHJ_BATCH_ROWS <= self->capacity)
		return used < (double) self->memory_limit * USABLE_MEMORY;

	/* Supposing that later groups are like those so far. */
	capacity = self->ngroups * (double) self->memory_limit * USABLE_MEMORY / used;
	if (self->ngroups < BHJ_BATCH_ROWS)
		return capacity > self->ngroups;
	capacity = Min(capacity, Min(self->capacity * 2.0 + BHJ_BATCH_ROWS, BHJ_MAX_KEYS / 2.0));
	if (capacity < self->ngroups * MIN_GROWTH + BHJ_BATCH_ROWS)
		return false;
	bhj_groups_reserve(self->groups, (uint32) capacity);
	return true;
}

static void
fill_groups(AggregateNode *self)
{
	clear_groups(self);
	while (!self->input_ended && make_room(self))
	{
		const BhjBatch *batch = bhj_input_next(self->input);

		self->input_ended = batch == NULL;
		if (batch != NULL)
			add_batch(self, batch);
	}
	if (!self->input_ended)
		InstrCountTuples2(self, 1);
}

static TupleTableSlot *
aggregate_exec(CustomScanState *node)
{
	AggregateNode *self = (AggregateNode *) node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	int naccumulators = 0;
	MemoryContext caller;
	ListCell *cell;

	if (self->next_group == self->ngroups)
		fill_groups(self);
	if (self->ngroups == 0)
		return NULL;

	ExecStoreAllNullTuple(slot);
	for (int i = 0; i < self->nkeys; i++)
		slot->tts_values[self->key_columns[i]] = bhj_group_key(
			self->groups, self->next_group, i, &slot->tts_isnull[self->key_columns[i]]);

	ResetExprContext(econtext);
	caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	foreach(cell, self->sources)
	{
		int column = self->ninput_columns + foreach_current_index(cell);
		int source = self->ninput_columns + lfirst_int(cell);

		if (source == column)
			slot->tts_values[column] =
				bhj_accumulator_result(list_nth(self->accumulators, naccumulators++),
									   self->next_group, &slot->tts_isnull[column]);
		slot->tts_values[column] = slot->tts_values[source];
		slot->tts_isnull[column] = slot->tts_isnull[source];
	}
	MemoryContextSwitchTo(caller);
	self->next_group++;

	econtext->ecxt_scantuple = slot;
	return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo) : slot;
}

static void
aggregate_end(CustomScanState *node)
{
	clear_groups((AggregateNode *) node);
	ExecEndNode(outerPlanState(node));
}

static void
aggregate_rescan(CustomScanState *node)
{
	AggregateNode *self = (AggregateNode *) node;

	clear_groups(self);
	self->input_ended = false;
	self->scope->execution = bhj_next_id();
	bhj_input_rescan(self->input);
}

static void
aggregate_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	AggregateNode *self = (AggregateNode *) node;
	const Instrumentation *instrument = node->ss.ps.instrument;
	List *scan_tlist = ((CustomScan *) node->ss.ps.plan)->custom_scan_tlist;
	List *keys = NIL;

	for (int i = 0; i < self->nkeys; i++)
		keys = lappend(
			keys,
			bhj_deparse((Node *) list_nth_node(TargetEntry, scan_tlist, self->key_columns[i])->expr,
						&node->ss.ps, ancestors, es));
	if (keys == NIL)
		return;
	ExplainPropertyList("Group Key", keys, es);
	if (es->analyze && instrument != NULL &&
		(instrument->ntuples2 > 0 || es->format != EXPLAIN_FORMAT_TEXT))
		ExplainPropertyFloat("Early Flushes", NULL, instrument->ntuples2, 0, es);
}

static Node *
aggregate_create(CustomScan *plan)
{
	static const CustomExecMethods methods = {
		.CustomName = "BatchAggregate",
		.BeginCustomScan = aggregate_begin,
		.ExecCustomScan = aggregate_exec,
		.EndCustomScan = aggregate_end,
		.ReScanCustomScan = aggregate_rescan,
		.ExplainCustomScan = aggregate_explain,
	};
	CustomScanState *node = (CustomScanState *) newNode(sizeof(AggregateNode), T_CustomScanState);

	node->methods = &methods;
	return (Node *) node;
}

const CustomScanMethods bhj_aggregate_methods = {"BatchAggregate", aggregate_create};
