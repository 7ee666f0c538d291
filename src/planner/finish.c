/*
 * finish.c
 *	  Tells bhj's nodes what can be known only from the whole, finished plan.
 */
#include "postgres.h"

#include "jit/jit.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "executor/plan.h"
#include "planner/children.h"
#include "planner/finish.h"

typedef struct Findings
{
	BhjJoinCounts joins;
	List *exchanges;
	Cost batch_cost; /* of the work that bhj's nodes do themselves */
} Findings;

/* How much of a child is read, given how much of its parent is. */
static BhjReading
child_reading(const Plan *plan, const Plan *child, BhjReading reading)
{
	switch (nodeTag(plan))
	{
		case T_Sort:
		case T_Hash:
		case T_ModifyTable:
			return BHJ_READ_ALL;
		case T_Agg:
			{
				AggStrategy strategy = ((const Agg *) plan)->aggstrategy;

				return strategy == AGG_PLAIN || strategy == AGG_HASHED ? BHJ_READ_ALL : reading;
			}
		case T_CustomScan:
			if (bhj_is_node(plan, &bhj_exchange_methods) ||
				bhj_is_node(plan, &bhj_aggregate_methods))
				return BHJ_READ_ALL;
			return bhj_is_node(plan, &bhj_join_methods) ? reading : BHJ_READ_SOME;
		case T_NestLoop:
			{
				const Join *join = (const Join *) plan;
				bool stops_at_match = join->inner_unique || join->jointype == JOIN_SEMI ||
									  join->jointype == JOIN_ANTI;

				return child == innerPlan(plan) && stops_at_match ? BHJ_READ_SOME : reading;
			}
		case T_WindowAgg:
			return ((const WindowAgg *) plan)->runCondition == NIL ? reading : BHJ_READ_SOME;
		case T_Append:
		case T_Gather:
		case T_Group:
		case T_HashJoin:
		case T_Material:
		case T_ProjectSet:
		case T_Result:
		case T_SubqueryScan:
		case T_Unique:
			return reading;
		default:
			return BHJ_READ_SOME;
	}
}

/* Points the scan tuple at the children's outputs, so EXPLAIN names columns as for any join. */
static void
refer_to_children(CustomScan *scan)
{
	const Plan *children[] = {outerPlan(scan), innerPlan(scan)};
	int position = 0;
	ListCell *cell;

	for (int side = 0; side < 2 && children[side] != NULL; side++)
	{
		foreach(cell, children[side]->targetlist)
			list_nth_node(TargetEntry, scan->custom_scan_tlist, position++)->expr =
				(Expr *) makeVarFromTargetEntry(side == 0 ? OUTER_VAR : INNER_VAR, lfirst(cell));
	}
}

/*
 * Does the same for the arguments of a BatchAggregate's Aggrefs and GROUPING()s.  EXPLAIN can name
 * the fields of a subquery's record only by following it down the plan.
 */
static void
refer_to_inputs(CustomScan *scan)
{
	List *inputs = list_concat_copy(list_nth(scan->custom_exprs, BHJ_AGGREGATE_INPUTS),
									list_nth(scan->custom_exprs, BHJ_AGGREGATE_GROUPING_ARGS));
	int position = list_length(outerPlan(scan)->targetlist);
	ListCell *cell;
	ListCell *arg;

	foreach(cell, inputs)
	{
		Expr *call = list_nth_node(TargetEntry, scan->custom_scan_tlist, position++)->expr;
		List *exprs = copyObject(lfirst(cell));

		if (IsA(call, GroupingFunc))
		{
			((GroupingFunc *) call)->args = exprs;
			continue;
		}
		foreach(arg, castNode(Aggref, call)->args)
			lfirst_node(TargetEntry, arg)->expr = list_nth(exprs, foreach_current_index(arg));
		castNode(Aggref, call)->aggfilter = llast(exprs);
	}
}

/* A Gather's workers have nothing left to scan after the last of its chain of outer children. */
static void
mark_last_scan(Plan *plan)
{
	while (outerPlan(plan) != NULL)
		plan = outerPlan(plan);
	if (bhj_is_node(plan, &bhj_scan_methods))
		((BhjScanOptions *) bhj_options(plan))->is_last = true;
}

static void
finish_node(Plan *plan, BhjReading reading, bool in_workers, Findings *findings)
{
	bool is_join = bhj_is_node(plan, &bhj_join_methods);
	bool is_exchange = bhj_is_node(plan, &bhj_exchange_methods);
	bool is_aggregate = bhj_is_node(plan, &bhj_aggregate_methods);
	bool is_upper = is_join || is_exchange || is_aggregate;
	Cost own_cost = plan->total_cost;
	ListCell *cell;

	check_stack_depth();
	if (IsA(plan, Limit))
		bhj_pass_sort_bound((Limit *) plan);
	if (is_upper)
		refer_to_children((CustomScan *) plan);
	if (is_aggregate)
		refer_to_inputs((CustomScan *) plan);
	if (is_join)
	{
		BhjJoinOptions *options = bhj_options(plan);

		options->reading = reading;
		findings->joins.all++;
		findings->joins.null_aware += options->null_aware;
	}
	if (is_exchange)
	{
		findings->exchanges = lappend(findings->exchanges, plan);

		/* Only a parallel-aware node gets shared memory, in which workers can report. */
		plan->parallel_aware |= in_workers;
		in_workers &= ((BhjExchangeOptions *) bhj_options(plan))->collectors != BHJ_COLLECT_LEADER;
	}

	if (IsA(plan, Gather) || IsA(plan, GatherMerge))
	{
		in_workers = true;
		mark_last_scan(plan);
	}
	foreach(cell, bhj_plan_children(plan))
	{
		Plan *child = lfirst(cell);

		own_cost -= child->total_cost;
		finish_node(child, child_reading(plan, child, reading), in_workers, findings);
	}
	if (is_upper || bhj_is_node(plan, &bhj_scan_methods))
		findings->batch_cost += Max(own_cost, 0);
}

/* Compiling cannot speed up batches, so their cost is no reason to compile the rest. */
static void
reconsider_jit(PlannedStmt *stmt, Cost cost)
{
	if (cost < jit_optimize_above_cost)
		stmt->jitFlags &= ~PGJIT_OPT3;
	if (cost < jit_inline_above_cost)
		stmt->jitFlags &= ~PGJIT_INLINE;
	if (cost < jit_above_cost)
		stmt->jitFlags = PGJIT_NONE;
}

BhjJoinCounts
bhj_finish_plan(PlannedStmt *stmt)
{
	Findings findings = {0};
	ListCell *cell;

	foreach(cell, stmt->subplans)
	{
		if (lfirst(cell) != NULL)
			finish_node(lfirst(cell), BHJ_READ_SOME, false, &findings);
	}
	finish_node(stmt->planTree, BHJ_READ_AS_STATEMENT, false, &findings);
	bhj_assign_reuse_ids(stmt, findings.exchanges);
	reconsider_jit(stmt, Max(stmt->planTree->total_cost - findings.batch_cost, 0));
	return findings.joins;
}
