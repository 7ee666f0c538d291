/*
 * sort_bound.c
 *	  Tells a join that feeds ORDER BY ... LIMIT how few of its rows can matter.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

#include "batch/expr.h"
#include "executor/plan.h"
#include "planner/finish.h"

#define MAX_BOUND 10000

/* A negative number if the expression is not a small constant. */
static int64
constant_count(const Node *expr, int64 if_absent)
{
	const Const *constant = (const Const *) expr;

	if (expr == NULL)
		return if_absent;
	if (!IsA(expr, Const) || constant->constisnull ||
		DatumGetInt64(constant->constvalue) > MAX_BOUND)
		return -1;
	return DatumGetInt64(constant->constvalue);
}

/* The entry of a finished plan's target list, as a column of its input; or -1. */
static int
input_column(const Plan *plan, int column)
{
	return bhj_plain_column(list_nth_node(TargetEntry, plan->targetlist, column)->expr);
}

/* Would nobody notice if the target list were not evaluated for some rows? */
static bool
may_skip_rows(const Plan *plan)
{
	return !contain_volatile_functions((Node *) plan->targetlist) &&
		   !contain_subplans((Node *) plan->targetlist);
}

void
bhj_pass_sort_bound(const Limit *limit)
{
	int64 count = constant_count(limit->limitCount, -1);
	int64 offset = constant_count(limit->limitOffset, 0);
	const Plan *plan = outerPlan(limit);
	const Sort *sort;
	int column;

	while (plan != NULL && (IsA(plan, Result) || IsA(plan, GatherMerge)))
		plan = outerPlan(plan);
	if (count <= 0 || offset < 0 || plan == NULL || !IsA(plan, Sort))
		return;

	sort = (const Sort *) plan;
	column = sort->sortColIdx[0] - 1;
	plan = outerPlan(sort);
	if (IsA(plan, Gather) && may_skip_rows(plan))
	{
		column = input_column(plan, column);
		plan = outerPlan(plan);
	}

	if (column < 0 || !bhj_is_node(plan, &bhj_join_methods) || input_column(plan, column) < 0 ||
		!may_skip_rows(plan))
		return;

	((BhjJoinOptions *) bhj_options(plan))->bound = (BhjSortBound){
		.count = (int) (count + offset),
		.column = input_column(plan, column),
		.type = exprType((Node *) list_nth_node(TargetEntry, plan->targetlist, column)->expr),
		.opno = sort->sortOperators[0],
		.collation = sort->collations[0],
		.nulls_first = sort->nullsFirst[0],
	};
}
