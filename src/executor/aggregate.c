/*
 * aggregate.c
 *	  BatchAggregate: groups and aggregates batches.
 *
 * A partial one feeds core's Finalize step.  That merges the results which belong together, so
 * keys need only be told apart by their bytes, and when memory is full it gives all the groups that
 * it has and starts again.  A complete one compares keys by their operators, and when memory is
 * full it leaves the rows of other groups to later passes.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"

#include "batch/sets.h"
#include "executor/accumulator.h"
#include "executor/explain.h"
#include "executor/grouping.h"
#include "executor/plan.h"
#include "executor/producer.h"
#include "executor/transition.h"

typedef struct Aggregate
{
	int accumulator; /* which several may share */
	BhjFinisher *finisher;
} Aggregate;

typedef struct AggregateNode
{
	CustomScanState node;
	bool complete;
	BhjExprScope *scope;
	BhjInput *input;
	int ninput_columns;

	int nkeys;
	int nkept;
	int *kept_columns;	   /* the keys, then the other columns that are read */
	List *grouping_sets;   /* as in the plan */
	BhjSets *sets;		   /* if there are several */
	BhjGrouping *grouping; /* NULL if all rows are in one group */
	uint64 disk_bytes;	   /* not yet counted for EXPLAIN */

	int naggregates;
	Aggregate *aggregates;
	List *accumulators;
	NullableDatum *group_states; /* by accumulator, of the group being given */
	ExprContext *states;
	uint32 capacity; /* of the accumulators */

	bool input_ended;
	List *rowless_sets; /* the empty sets, while their groups are given for an empty input */
	uint32 ngroups;
	uint32 next_group;
} AggregateNode;

static CustomScan *
plan_of(const AggregateNode *self)
{
	return (CustomScan *) self->node.ss.ps.plan;
}

static Expr *
scan_expr(const AggregateNode *self, int column)
{
	return list_nth_node(TargetEntry, plan_of(self)->custom_scan_tlist, column)->expr;
}

static void
find_kept_columns(AggregateNode *self)
{
	const Plan *plan = self->node.ss.ps.plan;
	List *keys = list_nth(plan_of(self)->custom_exprs, BHJ_AGGREGATE_KEYS);
	Bitmapset *read = bhj_columns_of((Node *) list_make2(plan->targetlist, plan->qual));
	ListCell *cell;

	self->kept_columns = palloc((list_length(keys) + self->ninput_columns) * sizeof(int));
	foreach(cell, keys)
	{
		int column = bhj_plain_column(lfirst(cell));

		if (column < 0)
			continue;
		self->kept_columns[self->nkept++] = column;
		read = bms_del_member(read, column);
	}
	self->nkeys = self->nkept;
	for (int i = 0; i < self->ninput_columns; i++)
	{
		if (bms_is_member(i, read))
			self->kept_columns[self->nkept++] = i;
	}

	/* Core drops a key that a condition fixes, but its value has to come from some group. */
	if (self->nkeys == 0)
		self->nkeys = self->nkept;
}

/* Makes the spec group by the columns that sets.c adds. */
static void
define_sets(AggregateNode *self, List *clauses, BhjGroupSpec *spec, BhjType *types)
{
	List *members = NIL;
	ListCell *cell;

	foreach(cell, self->grouping_sets)
	{
		Bitmapset *keys = NULL;

		for (int i = 0; i < self->nkeys; i++)
		{
			if (list_member_int(lfirst(cell),
								(int) list_nth_node(SortGroupClause, clauses, i)->tleSortGroupRef))
				keys = bms_add_member(keys, i);
		}
		members = lappend(members, keys);
	}
	self->sets = bhj_sets_create(self->ninput_columns, self->nkeys, self->kept_columns, members);

	spec->ncolumns = spec->nkeys = self->nkeys + 1;
	spec->columns = palloc(spec->ncolumns * sizeof(int));
	for (int i = 0; i < spec->ncolumns; i++)
	{
		spec->columns[i] = self->ninput_columns + i;
		types[spec->columns[i]] =
			i < self->nkeys ? types[self->kept_columns[i]] : bhj_type(INT4OID);
	}
	bhj_key_init_identity(&spec->keys[self->nkeys], bhj_type(INT4OID));
}

static void
define_grouping(AggregateNode *self, Size memory_limit)
{
	List *clauses = list_nth(plan_of(self)->custom_private, BHJ_AGGREGATE_CLAUSES);
	List *keys = list_nth(plan_of(self)->custom_exprs, BHJ_AGGREGATE_KEYS);
	TupleDesc desc = ExecGetResultType(outerPlanState(self));
	bool has_sets = list_length(self->grouping_sets) > 1;
	int ncolumns = desc->natts + (has_sets ? self->nkeys + 1 : 0);
	BhjType *types = palloc(ncolumns * sizeof(BhjType));
	BhjGroupSpec spec = {self->nkept, self->kept_columns, self->nkeys,
						 palloc((self->nkeys + 1) * sizeof(BhjKey))};

	for (int i = 0; i < desc->natts; i++)
		types[i] = bhj_type(TupleDescAttr(desc, i)->atttypid);
	for (int i = 0; i < self->nkeys; i++)
	{
		if (self->complete)
			bhj_init_group_key(&spec.keys[i], list_nth(clauses, i), list_nth(keys, i));
		else
			bhj_key_init_identity(&spec.keys[i], types[self->kept_columns[i]]);
	}
	if (has_sets)
		define_sets(self, clauses, &spec, types);

	self->grouping = bhj_grouping_create(&spec, ncolumns, types, memory_limit, &self->disk_bytes);
	self->grouping->states = self->states->ecxt_per_tuple_memory;
}

static Aggref *
nth_aggref(const AggregateNode *self, int n)
{
	return castNode(Aggref, scan_expr(self, self->ninput_columns + n));
}

static void
define_aggregates(AggregateNode *self, List *inputs, Size memory_limit)
{
	self->aggregates = palloc(self->naggregates * sizeof(Aggregate));
	self->group_states = palloc(self->naggregates * sizeof(NullableDatum));
	for (int i = 0; i < self->naggregates; i++)
	{
		Aggref *aggref = nth_aggref(self, i);
		BhjAccumulator *accumulator;
		int same = 0;

		self->aggregates[i].finisher = bhj_finisher_create(aggref, self->states);
		while (nth_aggref(self, same)->aggtransno != aggref->aggtransno)
			same++;
		if (same < i)
		{
			self->aggregates[i].accumulator = self->aggregates[same].accumulator;
			bhj_accumulator_share(list_nth(self->accumulators, self->aggregates[i].accumulator),
								  aggref);
			continue;
		}

		accumulator =
			bhj_accumulator_create(self->scope, aggref, list_nth(inputs, i), self->states);
		if (aggref->aggdistinct != NIL)
			bhj_accumulator_count_distinct(accumulator, self->grouping != NULL, memory_limit,
										   &self->disk_bytes);
		self->aggregates[i].accumulator = list_length(self->accumulators);
		self->accumulators = lappend(self->accumulators, accumulator);
	}
}

static void
aggregate_begin(CustomScanState *node, EState *estate, int eflags)
{
	AggregateNode *self = (AggregateNode *) node;
	Plan *plan = node->ss.ps.plan;
	List *inputs = list_nth(plan_of(self)->custom_exprs, BHJ_AGGREGATE_INPUTS);
	bool grouped;
	int ngroupings;

	outerPlanState(node) = ExecInitNode(outerPlan(plan), estate, eflags & ~EXEC_FLAG_REWIND);
	self->complete = ((BhjAggregateOptions *) bhj_options(plan))->complete;
	self->input = bhj_input_create(outerPlanState(node));
	self->ninput_columns = list_length(outerPlan(plan)->targetlist);
	self->naggregates = list_length(inputs);
	self->grouping_sets = list_nth(plan_of(self)->custom_private, BHJ_AGGREGATE_SETS);
	self->scope = bhj_expr_scope(&node->ss, true);
	self->states = CreateWorkExprContext(estate);
	find_kept_columns(self);

	/* The groups and each count(DISTINCT) get equal shares of memory. */
	grouped = self->nkeys > 0 || list_length(self->grouping_sets) > 1;
	ngroupings = grouped;
	for (int i = 0; i < self->naggregates; i++)
		ngroupings += nth_aggref(self, i)->aggdistinct != NIL;
	if (grouped)
		define_grouping(self, get_hash_memory_limit() / ngroupings);
	define_aggregates(self, inputs, get_hash_memory_limit() / Max(ngroupings, 1));
}

static void
reserve_states(AggregateNode *self, uint32 capacity)
{
	ListCell *cell;

	if (capacity <= self->capacity)
		return;
	foreach(cell, self->accumulators)
		bhj_accumulator_reserve(lfirst(cell), self->capacity, capacity);
	self->capacity = capacity;
}

static Size
state_bytes(const AggregateNode *self)
{
	return MemoryContextMemAllocated(self->states->ecxt_per_tuple_memory, true);
}

static void
add_batch(AggregateNode *self, const BhjBatch *batch)
{
	BhjGroups *groups = self->grouping != NULL ? self->grouping->groups : NULL;
	BhjSelection selection = batch->selection;
	uint32 numbers[BHJ_BATCH_ROWS];
	BhjRow rows[BHJ_BATCH_ROWS];
	Size before;
	ListCell *cell;

	if (groups != NULL && self->complete)
		selection = bhj_grouping_add(self->grouping, batch, numbers, rows);
	else if (groups != NULL)
		bhj_groups_find(groups, batch, true, numbers);
	self->ngroups = groups != NULL ? bhj_groups_count(groups) : 1;
	reserve_states(self, groups != NULL ? bhj_groups_capacity(groups) : 1);

	if (selection.count == 0)
		return;
	before = state_bytes(self);
	foreach(cell, self->accumulators)
		bhj_accumulate(lfirst(cell), batch, selection, groups != NULL ? numbers : NULL);

	/* Memory is checked between batches, so these must be small where the states are large. */
	if (groups != NULL)
		*batch->kept += Max(state_bytes(self), before) - before;
}

/* Without a Finalize step, even no rows make a group for each set that has no keys. */
static void
add_rowless_groups(AggregateNode *self)
{
	ListCell *cell;

	foreach(cell, self->grouping_sets)
	{
		if (lfirst(cell) == NIL)
			self->rowless_sets = lappend_int(self->rowless_sets, foreach_current_index(cell));
	}
	self->ngroups = list_length(self->rowless_sets);
	reserve_states(self, self->ngroups);
}

static void
read_input(AggregateNode *self)
{
	const BhjBatch *batch;

	while ((batch = bhj_input_next(self->input)) != NULL)
	{
		for (int set = 0; set < list_length(self->grouping_sets); set++)
			add_batch(self, self->sets != NULL ? bhj_set_batch(self->sets, batch, set) : batch);
		if (!self->complete && self->grouping != NULL && !bhj_grouping_make_room(self->grouping))
		{
			InstrCountTuples2(self, 1);
			return;
		}
	}
	self->input_ended = true;
	if (self->complete && self->ngroups == 0)
		add_rowless_groups(self);
}

static void
clear_states(AggregateNode *self)
{
	ReScanExprContext(self->states);
	list_free(self->rowless_sets);
	self->rowless_sets = NIL;
	self->capacity = self->ngroups = self->next_group = 0;
}

/* Replaces the groups.  Returns false if there are no more. */
static bool
fill_groups(AggregateNode *self)
{
	const BhjBatch *batch;
	ListCell *cell;

	clear_states(self);
	if (self->grouping != NULL && bhj_grouping_next_pass(self->grouping))
	{
		while ((batch = bhj_grouping_read(self->grouping)) != NULL)
			add_batch(self, batch);
	}
	else if (!self->input_ended)
		read_input(self);

	foreach(cell, self->accumulators)
		bhj_accumulator_settle(lfirst(cell));
	InstrCountFiltered2(self, self->disk_bytes);
	self->disk_bytes = 0;
	return self->ngroups > 0;
}

/* Puts the group's own columns in the scan tuple, and returns its grouping set. */
static List *
store_columns(const AggregateNode *self, uint32 group, TupleTableSlot *slot)
{
	int set = 0;
	bool isnull;

	if (self->rowless_sets != NIL)
		return NIL;
	for (int i = 0; i < self->nkept; i++)
		slot->tts_values[self->kept_columns[i]] = bhj_group_value(
			self->grouping->groups, group, i, &slot->tts_isnull[self->kept_columns[i]]);
	if (self->sets != NULL)
		set = DatumGetInt32(bhj_group_value(self->grouping->groups, group, self->nkeys, &isnull));
	return list_nth(self->grouping_sets, set);
}

/* GROUPING() has a bit for each of its arguments, which is 1 if the set lacks it. */
static NullableDatum
grouping_bits(const AggregateNode *self, const GroupingFunc *function, const List *set)
{
	int32 bits = 0;
	ListCell *cell;

	/* An only set has them all, though it does not list those that core dropped as redundant. */
	if (self->sets == NULL)
		return (NullableDatum){Int32GetDatum(0)};

	foreach(cell, function->refs)
		bits = bits << 1 | !list_member_int(set, lfirst_int(cell));
	return (NullableDatum){Int32GetDatum(bits)};
}

static void
store_group(AggregateNode *self, uint32 group, TupleTableSlot *slot)
{
	const List *set = store_columns(self, group, ExecStoreAllNullTuple(slot));
	ListCell *cell;

	foreach(cell, self->accumulators)
		self->group_states[foreach_current_index(cell)] =
			bhj_accumulator_state(lfirst(cell), group);

	for (int column = self->ninput_columns; column < slot->tts_nvalid; column++)
	{
		int i = column - self->ninput_columns;
		NullableDatum result =
			i < self->naggregates ?
				bhj_finish(self->aggregates[i].finisher,
						   self->group_states[self->aggregates[i].accumulator]) :
				grouping_bits(self, castNode(GroupingFunc, scan_expr(self, column)), set);

		slot->tts_values[column] = result.value;
		slot->tts_isnull[column] = result.isnull;
	}
}

static TupleTableSlot *
aggregate_exec(CustomScanState *node)
{
	AggregateNode *self = (AggregateNode *) node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;

	while (self->next_group < self->ngroups || fill_groups(self))
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(econtext);
		caller = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
		store_group(self, self->next_group++, slot);
		MemoryContextSwitchTo(caller);

		econtext->ecxt_scantuple = slot;
		if (ExecQual(node->ss.ps.qual, econtext))
			return node->ss.ps.ps_ProjInfo != NULL ? ExecProject(node->ss.ps.ps_ProjInfo) : slot;
		InstrCountFiltered1(node, 1);
	}
	return NULL;
}

static void
forget_rows(AggregateNode *self)
{
	ListCell *cell;

	clear_states(self);
	if (self->grouping != NULL)
		bhj_grouping_reset(self->grouping);
	foreach(cell, self->accumulators)
		bhj_accumulator_reset(lfirst(cell));
}

static void
aggregate_end(CustomScanState *node)
{
	forget_rows((AggregateNode *) node);
	ExecEndNode(outerPlanState(node));
}

static void
aggregate_rescan(CustomScanState *node)
{
	AggregateNode *self = (AggregateNode *) node;

	forget_rows(self);
	self->input_ended = false;
	self->scope->execution = bhj_next_id();
	bhj_input_rescan(self->input);
}

static void
aggregate_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	AggregateNode *self = (AggregateNode *) node;
	const Instrumentation *instrument = es->analyze ? node->ss.ps.instrument : NULL;
	bool shows_zero = es->format != EXPLAIN_FORMAT_TEXT;
	List *keys = NIL;

	if (shows_zero)
		ExplainPropertyText("Partial Mode", self->complete ? "Simple" : "Partial", es);
	for (int i = 0; i < self->nkeys; i++)
		keys = lappend(keys, bhj_deparse((Node *) scan_expr(self, self->kept_columns[i]),
										 &node->ss.ps, ancestors, es));
	if (keys != NIL)
		ExplainPropertyList("Group Key", keys, es);
	if (self->sets != NULL)
		ExplainPropertyInteger("Grouping Set Count", NULL, list_length(self->grouping_sets), es);

	if (instrument == NULL)
		return;
	if (self->complete && (instrument->nfiltered2 > 0 || shows_zero))
		bhj_explain_size("Disk Usage", instrument->nfiltered2 / Max(instrument->nloops, 1), es);
	if (!self->complete && keys != NIL && (instrument->ntuples2 > 0 || shows_zero))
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
