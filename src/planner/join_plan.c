/*
 * join_plan.c
 *	  Makes the BroadcastHashJoin and BroadcastExchange plan nodes of a chosen path.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/makefuncs.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "executor/matcher.h"
#include "planner/effects.h"
#include "planner/hooks.h"
#include "planner/join.h"
#include "planner/qual_order.h"
#include "planner/scan_plan.h"

/* A build side that might turn out to be needless may cost this share of the probe side. */
#define EARLY_BUILD_SHARE 0.2

static char *
relation_names(PlannerInfo *root, const RelOptInfo *rel)
{
	StringInfoData names;
	int relid = -1;

	initStringInfo(&names);
	while ((relid = bms_next_member(rel->relids, relid)) >= 0)
	{
		const RangeTblEntry *rte = planner_rt_fetch(relid, root);
		const char *table = rte->rtekind == RTE_RELATION ? get_rel_name(rte->relid) : NULL;

		if (rte->rtekind != RTE_JOIN)
			appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "",
							 table != NULL ? table : rte->eref->aliasname);
	}
	return names.data;
}

/* It has no path of its own: core would give one the build side's quals a second time. */
static Plan *
make_exchange(PlannerInfo *root, const BhjJoinPath *path, Plan *child)
{
	const BhjJoin *join = path->join;
	List *columns = get_tlist_exprs(child->targetlist, true);
	CustomScan *exchange = makeNode(CustomScan);
	Plan *plan = &exchange->scan.plan;
	List *operators = NIL;
	List *collations = NIL;
	List *read = NIL;
	BhjExchangeOptions options;
	ListCell *cell;

	memset(&options, 0, sizeof(options));
	options.collectors = path->collectors;
	options.participants = path->path.path.parallel_workers + 1;
	options.hinted = join->hinted || join->variable;
	options.variable = join->variable;
	options.guarded = join->guarded;
	options.distinct = join->build.distinct;
	options.estimated_bytes = join->estimate.bytes;

	foreach(cell, join->hash_clauses)
	{
		OpExpr *clause = lfirst(cell);

		exchange->custom_exprs =
			lappend(exchange->custom_exprs, bhj_match_inputs(lsecond(clause->args), columns));
		operators = lappend_oid(operators, clause->opno);
		collations = lappend_oid(collations, clause->inputcollid);
	}
	foreach(cell, columns)
	{
		if (bhj_find_input(join->build.columns, lfirst(cell)) != NULL)
			read = lappend_int(read, foreach_current_index(cell));
	}

	exchange->methods = &bhj_exchange_methods;
	exchange->custom_scan_tlist = copyObject(child->targetlist);
	exchange->custom_private =
		lappend(list_make5(bhj_make_options(&options, sizeof(options)), operators, collations, read,
						   makeString(pstrdup(join->estimate.basis))),
				makeString(relation_names(root, join->build.rel)));
	plan->targetlist = copyObject(child->targetlist);
	plan->lefttree = child;
	plan->startup_cost = plan->total_cost = path->build_cost;
	plan->plan_rows = child->plan_rows;
	plan->plan_width = child->plan_width;
	plan->parallel_aware = path->collectors != BHJ_COLLECT_EACH;
	plan->parallel_safe = path->path.path.parallel_safe;
	bhj_set_disabled_nodes(plan, bhj_disabled_nodes(child));
	return plan;
}

/* Is there next to no doubt that the table at the bottom of a chain of joins gives a row? */
static bool
is_unfiltered(const Plan *plan)
{
	ListCell *cell;

	if (bhj_is_node(plan, &bhj_join_methods))
		return is_unfiltered(outerPlan(plan));
	if (!IsA(plan, Append))
		return bhj_is_node(plan, &bhj_scan_methods) &&
			   ((const CustomScan *) plan)->custom_exprs == NIL;

	foreach(cell, ((const Append *) plan)->appendplans)
	{
		if (!is_unfiltered(lfirst(cell)))
			return false;
	}
	return true;
}

/*
 * Like stock, the join builds only once it has a probe row.  But building first spares the whole
 * probe side if the table is empty, so it does that where nobody could tell the difference.
 */
static bool
should_build_first(const BhjJoin *join, const Plan *probe, const Plan *exchange)
{
	/* Unless it is guarded, the leader has built it anyway. */
	if (((const BhjExchangeOptions *) bhj_options(exchange))->collectors == BHJ_COLLECT_LEADER)
		return !join->guarded;
	return bhj_needs_match(join->type) && is_unfiltered(probe) &&
		   exchange->total_cost < probe->total_cost * EARLY_BUILD_SHARE &&
		   bhj_plan_cannot_fail(exchange);
}

static Plan *
plan_build_side(PlannerInfo *root, const BhjJoinPath *path, Plan *child)
{
	if (path->join->variable)
		bhj_unfilter_scan(path->join, child);
	return bhj_plan_batch_input(root, child, lsecond(path->path.custom_paths));
}

/* As in a stock plan, a join's own conditions see only the rows that its scans have let through. */
static List *
order_join_filter(PlannerInfo *root, const BhjJoin *join)
{
	int scan_filters = join->variable ? list_length(join->build.rel->baserestrictinfo) : 0;

	return list_concat(bhj_order_quals(root, list_copy_head(join->join_filter, scan_filters)),
					   bhj_order_quals(root, list_copy_tail(join->join_filter, scan_filters)));
}

/* Core may replace the target list afterwards, so nothing else is derived from it. */
Plan *
bhj_plan_join(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
			  List *children)
{
	const BhjJoinPath *join_path = (BhjJoinPath *) path;
	const BhjJoin *join = join_path->join;
	Plan *probe = bhj_plan_batch_input(root, linitial(children), linitial(path->custom_paths));
	Plan *build = plan_build_side(root, join_path, lsecond(children));
	Plan *exchange = make_exchange(root, join_path, build);
	CustomScan *scan = makeNode(CustomScan);
	List *columns = list_concat(get_tlist_exprs(probe->targetlist, true),
								get_tlist_exprs(build->targetlist, true));
	BhjJoinOptions options;
	ListCell *cell;

	if (bhj_current_survey() != NULL)
		bhj_survey_broadcast(bhj_current_survey(), join_path);

	memset(&options, 0, sizeof(options));
	options.type = join->type;
	options.null_aware = join->null_aware;
	options.build_first = should_build_first(join, probe, exchange);
	options.reading = BHJ_READ_SOME;

	foreach(cell, columns)
	{
		Expr *input = bhj_find_input(join->inputs, lfirst(cell));

		if (input != NULL)
			lfirst(cell) = input;
		scan->custom_scan_tlist =
			lappend(scan->custom_scan_tlist,
					makeTargetEntry(copyObject((Expr *) lfirst(cell)),
									(AttrNumber) (foreach_current_index(cell) + 1), NULL, false));
	}

	scan->methods = &bhj_join_methods;
	scan->flags = path->flags;
	scan->custom_exprs = (List *) bhj_match_inputs(
		(Node *) list_make3(join->hash_clauses, order_join_filter(root, join),
							bhj_order_quals(root, join->output_filter)),
		columns);
	scan->custom_private = list_make1(bhj_make_options(&options, sizeof(options)));
	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.lefttree = probe;
	scan->scan.plan.righttree = exchange;
	return &scan->scan.plan;
}
