/*
 * scan_plan.c
 *	  Turns the sequential scans that feed a bhj node into BatchScans.
 *
 * They are replaced in the finished plan, in place, so an Append keeps its partition pruning and
 * its order, and a scan that feeds anything else stays core's.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "nodes/makefuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"

#include "planner/batch_source.h"
#include "planner/cost.h"
#include "planner/effects.h"
#include "planner/scan_plan.h"

/*
 * Has an index displaced the sequential scan?  If another extension's path did, a sequential scan
 * might not give the right rows.
 */
static bool
has_only_index_scans(List *paths)
{
	ListCell *cell;

	foreach(cell, paths)
	{
		const Path *path = lfirst(cell);

		if (IsA(path, GatherPath))
			path = ((const GatherPath *) path)->subpath;
		else if (IsA(path, GatherMergePath))
			path = ((const GatherMergePath *) path)->subpath;
		if (!IsA(path, IndexPath) && !IsA(path, BitmapHeapPath))
			return false;
	}
	return paths != NIL;
}

/* A relation's paths, plus a sequential scan that core found too dear: batches make it cheaper. */
List *
bhj_input_paths(PlannerInfo *root, RelOptInfo *rel, bool partial)
{
	List *paths = partial ? rel->partial_pathlist : rel->pathlist;
	int workers;

	if (rel->reloptkind != RELOPT_BASEREL || !enable_seqscan ||
		!bms_is_empty(rel->lateral_relids) || !has_only_index_scans(paths))
		return paths;

	workers =
		partial ? compute_parallel_worker(rel, rel->pages, -1, max_parallel_workers_per_gather) : 0;
	if (partial && workers == 0)
		return paths;
	return lappend(list_copy(paths), create_seqscan_path(root, rel, NULL, workers));
}

static bool
can_scan_batches(PlannerInfo *root, const Scan *scan)
{
	Node *exprs = (Node *) list_make2(scan->plan.targetlist, scan->plan.qual);
	Bitmapset *attributes = NULL;
	int first;

	/* System columns and whole rows need the tuple in a slot. */
	pull_varattnos(exprs, scan->scanrelid, &attributes);
	first = bms_next_member(attributes, -1);
	if (first >= 0 && first + FirstLowInvalidHeapAttributeNumber <= 0)
		return false;

	/* Key filters and lazy columns would change how often these run. */
	return !bhj_is_volatile(root, exprs) && !contain_subplans((Node *) scan->plan.targetlist) &&
		   bhj_is_heap_scan(root, scan->scanrelid);
}

static Plan *
convert(PlannerInfo *root, Plan *plan, double cost_ratio)
{
	CustomScan *scan;

	if (bhj_is_node(plan, &bhj_join_methods))
		plan->total_cost = Max(plan->total_cost * cost_ratio, plan->startup_cost);
	if (!IsA(plan, SeqScan) || !can_scan_batches(root, (Scan *) plan))
		return plan;

	scan = makeNode(CustomScan);
	scan->scan = *(Scan *) plan;
	NodeSetTag(scan, T_CustomScan);
	scan->methods = &bhj_scan_methods;
	scan->custom_relids = bms_make_singleton((int) scan->scan.scanrelid);
	scan->custom_exprs = plan->qual;
	scan->custom_private =
		list_make1(bhj_make_options(&(BhjScanOptions){0}, sizeof(BhjScanOptions)));
	scan->scan.plan.qual = NIL;
	scan->scan.plan.total_cost = Max(plan->total_cost * cost_ratio, plan->startup_cost);
	return &scan->scan.plan;
}

/*
 * Core removes the SubqueryScan of a UNION ALL branch if the subquery gives just its columns, in
 * their order.  So that batches can pass, this makes it give them.
 */
static void
open_branch(PlannerInfo *root, SubqueryScan *branch, double cost_ratio)
{
	RelOptInfo *rel = find_base_rel(root, (int) branch->scan.scanrelid);
	Plan *subplan;
	List *outputs = NIL;
	List *columns = NIL;
	ListCell *cell;

	if (!bhj_is_plain_branch(root, rel))
		return;
	subplan = convert(rel->subroot, branch->subplan, cost_ratio);
	if (!(bhj_is_node(subplan, &bhj_scan_methods) || bhj_is_node(subplan, &bhj_join_methods)) ||
		bhj_is_volatile(rel->subroot, (Node *) subplan->targetlist) ||
		contain_subplans((Node *) subplan->targetlist))
		return;

	foreach(cell, branch->scan.plan.targetlist)
	{
		TargetEntry *column = copyObject(lfirst_node(TargetEntry, cell));
		Var *var = (Var *) column->expr;

		if (!IsA(var, Var) || var->varno != (int) rel->relid || var->varattno <= 0)
			return;
		outputs = lappend(
			outputs, makeTargetEntry(
						 list_nth_node(TargetEntry, subplan->targetlist, var->varattno - 1)->expr,
						 column->resno, NULL, column->resjunk));
		var->varattno = column->resno;
		columns = lappend(columns, column);
	}
	subplan->targetlist = outputs;
	branch->subplan = subplan;
	branch->scan.plan.targetlist = columns;
	branch->scanstatus = SUBQUERY_SCAN_UNKNOWN;
}

/* Prepares the plan of a path to feed a bhj node, with the costs that it has there. */
Plan *
bhj_plan_batch_input(PlannerInfo *root, Plan *plan, const Path *path)
{
	double ratio = Min(bhj_input_cost(root, path) / Max(path->total_cost, 1e-10), 1);
	ListCell *cell;

	if (!IsA(plan, Append))
		return convert(root, plan, ratio);

	foreach(cell, ((Append *) plan)->appendplans)
	{
		if (IsA(lfirst(cell), SubqueryScan))
			open_branch(root, lfirst(cell), ratio);
		else
			lfirst(cell) = convert(root, lfirst(cell), ratio);
	}
	plan->total_cost = Max(plan->total_cost * ratio, plan->startup_cost);
	return plan;
}
