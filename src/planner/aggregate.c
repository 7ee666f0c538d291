/*
 * aggregate.c
 *	  Offers BatchAggregate, under core's Finalize step, wherever a bhj join feeds an aggregation.
 *
 * Core calls no hook for partial aggregation, and serial plans have no relation for it.  So the
 * whole stack is made here: BatchAggregate, Gather if it is parallel, and Sort unless Finalize
 * hashes.
 */
#include "postgres.h"

#include "catalog/pg_aggregate.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"

#include "compat.h"
#include "planner/aggregate.h"
#include "planner/cost.h"
#include "planner/effects.h"
#include "planner/scan_plan.h"
#include "settings.h"

typedef struct Aggregation
{
	PlannerInfo *root;
	RelOptInfo *rel;
	GroupPathExtraData *extra;
	PathTarget *partial_target; /* the keys, then the partial Aggrefs */
	List *keys;
	List *aggrefs;
	double groups;
	AggClauseCosts final_costs;
} Aggregation;

static Plan *
plan_aggregate(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
			   List *children)
{
	Plan *child = bhj_plan_batch_input(root, linitial(children), linitial(path->custom_paths));
	CustomScan *scan = makeNode(CustomScan);
	ListCell *cell;

	scan->custom_scan_tlist = copyObject(child->targetlist);
	foreach(cell, path->custom_private)
	{
		Aggref *aggref = lfirst_node(Aggref, cell);
		AttrNumber position = (AttrNumber) (list_length(scan->custom_scan_tlist) + 1);

		scan->custom_scan_tlist =
			lappend(scan->custom_scan_tlist,
					makeTargetEntry((Expr *) copyObject(aggref), position, NULL, false));
		scan->custom_exprs = lappend(
			scan->custom_exprs, lappend(get_tlist_exprs(aggref->args, true), aggref->aggfilter));
	}
	scan->methods = &bhj_aggregate_methods;
	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.lefttree = child;
	return &scan->scan.plan;
}

static const CustomPathMethods aggregate_path_methods = {"BatchAggregate", plan_aggregate};

/*
 * Both steps start from the initial value, so it must be one that adds nothing.  Marking an
 * aggregate PARALLEL SAFE promises that; core does not split any other unless it is asked to.
 */
static bool
is_safe_to_split(Oid aggregate)
{
	HeapTuple tuple;
	bool starts_null;

	if (func_parallel(aggregate) == PROPARALLEL_SAFE)
		return true;
	tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", aggregate);
	SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &starts_null);
	ReleaseSysCache(tuple);
	return starts_null;
}

/*
 * Since 16, array_agg can be split, but its state may not survive that.  A value passed by
 * reference goes through its type's send and receive functions, which can fail and which convert
 * text to the client's encoding.  Older minor releases also garble the nulls of combined arrays.
 */
static bool
has_fragile_state(const Aggref *aggref)
{
	return (aggref->aggfnoid == F_ARRAY_AGG_ANYNONARRAY ||
			aggref->aggfnoid == F_ARRAY_AGG_ANYARRAY) &&
		   !get_typbyval(linitial_oid(aggref->aggargtypes));
}

/*
 * Finds what Finalize needs besides the keys: Aggrefs, and columns that depend on a primary key,
 * which become keys too.  Returns true on meeting something that BatchAggregate cannot give.
 */
static bool
find_outputs(Node *node, Aggregation *aggregation)
{
	if (node == NULL || list_member(aggregation->keys, node))
		return false;
	if (IsA(node, GroupingFunc))
		return true;

	if (IsA(node, Aggref))
	{
		Aggref *partial = copyObject((Aggref *) node);

		mark_partial_aggref(partial, AGGSPLIT_INITIAL_SERIAL);
		aggregation->aggrefs = list_append_unique(aggregation->aggrefs, partial);
		return !is_safe_to_split(partial->aggfnoid) || has_fragile_state(partial);
	}
	if (IsA(node, Var) || IsA(node, PlaceHolderVar))
	{
		aggregation->keys = lappend(aggregation->keys, node);
		add_column_to_pathtarget(aggregation->partial_target, (Expr *) node, 0);
		return false;
	}
	return expression_tree_walker(node, find_outputs, aggregation);
}

static bool
make_partial_target(Aggregation *aggregation)
{
	PlannerInfo *root = aggregation->root;
	const PathTarget *output = aggregation->rel->reltarget;
	PathTarget *target = aggregation->partial_target = create_empty_pathtarget();
	ListCell *cell;

	foreach(cell, output->exprs)
	{
		Index ref = get_pathtarget_sortgroupref(output, foreach_current_index(cell));

		if (ref != 0 && get_sortgroupref_clause_noerr(ref, bhj_group_clause(root)) != NULL)
		{
			aggregation->keys = lappend(aggregation->keys, lfirst(cell));
			add_column_to_pathtarget(target, lfirst(cell), ref);
		}
	}
	if (find_outputs((Node *) list_make2(output->exprs, aggregation->extra->havingQual),
					 aggregation) ||
		bhj_is_volatile(root, (Node *) list_make2(aggregation->keys, aggregation->aggrefs)))
		return false;

	foreach(cell, aggregation->aggrefs)
		add_column_to_pathtarget(target, lfirst(cell), 0);
	set_pathtarget_cost_width(root, target);
	return true;
}

static bool
gives_join_batches(const Path *path, bool under_append)
{
	ListCell *cell;

	if (IsA(path, ProjectionPath))
		return bhj_is_join_path(((const ProjectionPath *) path)->subpath);
	if (!IsA(path, AppendPath) || under_append)
		return bhj_is_join_path(path);

	foreach(cell, ((const AppendPath *) path)->subpaths)
	{
		if (gives_join_batches(lfirst(cell), true))
			return true;
	}
	return false;
}

static Path *
cheapest_join(PlannerInfo *root, List *paths)
{
	List *joins = NIL;
	Cost cost;
	ListCell *cell;

	foreach(cell, paths)
	{
		if (gives_join_batches(lfirst(cell), false))
			joins = lappend(joins, lfirst(cell));
	}
	return bhj_cheapest_input(root, joins, false, &cost);
}

static Path *
make_partial_aggregate(const Aggregation *aggregation, Path *input, bool parallel)
{
	CustomPath *custom = makeNode(CustomPath);
	Path *path = &custom->path;
	double rows;

	custom->methods = &aggregate_path_methods;
	custom->custom_paths = list_make1(input);
	custom->custom_private = aggregation->aggrefs;
	path->pathtype = T_CustomScan;
	path->parent = aggregation->rel;
	path->pathtarget = aggregation->partial_target;
	path->parallel_aware = parallel;
	path->parallel_safe = aggregation->rel->consider_parallel && input->parallel_safe;
	path->parallel_workers = parallel ? input->parallel_workers : 0;
	bhj_cost_aggregate(aggregation->root, path, input, aggregation->keys, aggregation->aggrefs);
	if (!parallel)
		return path;

	rows = path->rows * (path->parallel_workers + (parallel_leader_participation ? 1 : 0));
	return (Path *) create_gather_path(aggregation->root, aggregation->rel, path, path->pathtarget,
									   NULL, &rows);
}

static void
add_finalize_path(const Aggregation *aggregation, Path *input, AggStrategy strategy)
{
	RelOptInfo *rel = aggregation->rel;
	double groups = Min(aggregation->groups, input->rows);
	AggPath *path =
		create_agg_path(aggregation->root, rel, input, rel->reltarget, strategy,
						AGGSPLIT_FINAL_DESERIAL, bhj_group_clause(aggregation->root),
						(List *) aggregation->extra->havingQual, &aggregation->final_costs, groups);

	/* The rest of the plan goes by core's estimate, whatever we hope for. */
	path->path.rows = clamp_row_est(path->path.rows * aggregation->groups / groups);
	add_path(rel, &path->path);
}

static void
add_paths(const Aggregation *aggregation, Path *input, bool parallel)
{
	PlannerInfo *root = aggregation->root;
	Path *path = make_partial_aggregate(aggregation, input, parallel);
	List *pathkeys = bhj_group_pathkeys(root);

	if (root->parse->groupClause == NIL)
	{
		add_finalize_path(aggregation, path, AGG_PLAIN);
		return;
	}
	if (aggregation->extra->flags & GROUPING_CAN_USE_HASH)
		add_finalize_path(aggregation, path, AGG_HASHED);
	if (aggregation->extra->flags & GROUPING_CAN_USE_SORT)
	{
		if (pathkeys != NIL)
			path = (Path *) create_sort_path(root, aggregation->rel, path, pathkeys, -1);
		add_finalize_path(aggregation, path, AGG_SORTED);
	}
}

void
bhj_add_aggregate_paths(PlannerInfo *root, RelOptInfo *input_rel, RelOptInfo *grouped_rel,
						GroupPathExtraData *extra)
{
	Aggregation aggregation = {root, grouped_rel, extra, .groups = 1};
	bool grouped = root->parse->groupClause != NIL;
	Path *serial;
	Path *partial;

	if (!(extra->flags & GROUPING_CAN_PARTIAL_AGG) || (grouped && !enable_hashagg && !bhj_force))
		return;
	serial = cheapest_join(root, input_rel->pathlist);
	partial =
		grouped_rel->consider_parallel ? cheapest_join(root, input_rel->partial_pathlist) : NULL;
	if ((serial == NULL && partial == NULL) || !make_partial_target(&aggregation))
		return;

	if (grouped)
		aggregation.groups = estimate_num_groups(
			root, get_sortgrouplist_exprs(bhj_group_clause(root), extra->targetList),
			input_rel->cheapest_total_path->rows, NULL, NULL);
	get_agg_clause_costs(root, AGGSPLIT_FINAL_DESERIAL, &aggregation.final_costs);

	if (bhj_force)
		grouped_rel->pathlist = NIL;
	if (serial != NULL)
		add_paths(&aggregation, serial, false);
	if (partial != NULL)
		add_paths(&aggregation, partial, true);
}
