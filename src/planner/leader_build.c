/*
 * leader_build.c
 *	  Lets a join be parallel although only the leader may read its build side.
 *
 * The leader collects such a side when the Gather starts, which is earlier than any serial plan
 * would.  Nobody must be able to tell.  So the side may have no effects, and nothing between the
 * Gather and the join may decide to skip it.  If it could raise an error, it is "guarded":
 * the leader first looks for one row of the probe side, without which stock would not build either.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"

#include "planner/children.h"
#include "planner/cost.h"
#include "planner/effects.h"

/* The level that may put its own nodes between a Gather and this level's partial paths. */
static PlannerInfo *
enclosing_level(const PlannerInfo *root)
{
	PlannerInfo *parent = root->parent_root;

	/* CTEs and subqueries in expressions are planned before their parent has relations. */
	return parent != NULL && parent->simple_rel_array != NULL ? parent : NULL;
}

/* The InitPlans that a Gather at this level would run when it starts, whether needed or not. */
static List *
eager_init_plans(const PlannerInfo *root)
{
	List *plans = NIL;
	ListCell *cell;

	foreach(cell, root->init_plans)
	{
		if (lfirst_node(SubPlan, cell)->subLinkType != CTE_SUBLINK)
			plans = lappend(plans, lfirst(cell));
	}
	return plans;
}

static bool
compares_with(const RestrictInfo *restrictinfo, const SubPlan *init_plan)
{
	ListCell *cell;

	foreach(cell, is_opclause(restrictinfo->clause) ? ((OpExpr *) restrictinfo->clause)->args : NIL)
	{
		const Param *param = lfirst(cell);

		if (IsA(param, Param) && param->paramkind == PARAM_EXEC &&
			list_member_int(init_plan->setParam, param->paramid))
			return true;
	}
	return false;
}

/* Does a table's filter need the InitPlan outright?  Stock's parallel scan runs it as early. */
static bool
filters_parallel_scan(const PlannerInfo *root, const SubPlan *init_plan)
{
	for (int relid = 1; relid < root->simple_rel_array_size; relid++)
	{
		const RelOptInfo *rel = root->simple_rel_array[relid];
		ListCell *cell;

		foreach(cell, rel != NULL && rel->consider_parallel ? rel->baserestrictinfo : NIL)
		{
			if (compares_with(lfirst(cell), init_plan))
				return true;
		}
	}
	return false;
}

/* Might a serial plan have skipped the build side, or an InitPlan, for a reason other than rows? */
static bool
may_be_skipped(PlannerInfo *root, bool guarded)
{
	for (PlannerInfo *level = root; level != NULL; level = enclosing_level(level))
	{
		ListCell *cell;

		if (level->hasPseudoConstantQuals)
			return true;

		/* A LIMIT may be satisfied before this branch of a UNION ALL is reached. */
		if (guarded && level != root &&
			(level->parse->limitCount != NULL || level->tuple_fraction > 0))
			return true;

		foreach(cell, eager_init_plans(level))
		{
			if (!filters_parallel_scan(level, lfirst(cell)))
				return true;
		}
	}
	return false;
}

static bool
is_volatile(Node *node, void *context)
{
	return contain_volatile_functions(node);
}

/* Could it matter when, or how often, this level's tables and the statement's CTEs are read? */
static bool
has_effects(PlannerInfo *root)
{
	ListCell *cell;

	/* A worktable changes under the join. */
	for (const PlannerInfo *level = root; level != NULL; level = level->parent_root)
	{
		if (level->hasRecursion)
			return true;
	}

	foreach(cell, root->glob->subroots)
	{
		PlannerInfo *subroot = lfirst(cell);

		/* Only a LIMIT may end a recursion. */
		if (contain_volatile_functions((Node *) subroot->parse) ||
			(subroot->hasRecursion && root->tuple_fraction > 0))
			return true;
	}

	return contain_volatile_functions((Node *) list_make3(
			   root->parse->jointree, root->placeholder_list, root->append_rel_list)) ||
		   range_table_walker(root->parse->rtable, is_volatile, NULL, 0);
}

/* Since 18, a worker runs the initial partition pruning of the whole plan. */
static bool
prunes_with_restricted_function(const Path *path, PlannerInfo *root)
{
	const RelOptInfo *rel = path->parent;

	return IS_SIMPLE_REL(rel) && rel->part_scheme != NULL &&
		   contain_mutable_functions(
			   (Node *) extract_actual_clauses(rel->baserestrictinfo, false)) &&
		   !is_parallel_safe(root, (Node *) rel->baserestrictinfo);
}

static bool
cannot_be_under_gather(const Path *path, PlannerInfo *root)
{
	return IsA(path, GatherPath) || IsA(path, GatherMergePath) ||
		   prunes_with_restricted_function(path, root);
}

static bool
cannot_run_twice(const Path *path, PlannerInfo *root)
{
	const RelOptInfo *rel = path->parent;

	/* Since 18, the state of run-time partition pruning serves one instance of a plan only. */
	if (rel->part_scheme != NULL)
		return path->param_info != NULL || bhj_has_exec_param((Node *) rel->baserestrictinfo);
	return path->pathtype == T_SampleScan;
}

static bool
any_path(Path *path, PlannerInfo *root, bool (*test)(const Path *, PlannerInfo *))
{
	ListCell *cell;

	check_stack_depth();
	if (test(path, root))
		return true;
	foreach(cell, bhj_path_children(path))
	{
		if (any_path(lfirst(cell), IsA(path, SubqueryScanPath) ? path->parent->subroot : root,
					 test))
			return true;
	}
	return false;
}

static bool
class_is_parallel_safe(PlannerInfo *root, const EquivalenceClass *class, Relids relids)
{
	ListCell *cell;

	foreach(cell, class->ec_has_const ? NIL : class->ec_members)
	{
		const EquivalenceMember *member = lfirst(cell);

		if (bms_is_subset(member->em_relids, relids) &&
			!is_parallel_safe(root, (Node *) member->em_expr))
			return false;
	}
	return class->ec_has_const || is_parallel_safe(root, (Node *) class->ec_sources);
}

/*
 * Core takes consider_parallel to hold for every pairing that makes the relation, and never looks
 * at their clauses again.  So all clauses inside it must be safe, not just those of this pairing.
 */
static bool
may_become_parallel(PlannerInfo *root, const RelOptInfo *joinrel)
{
	int relid = -1;
	ListCell *cell;

	/* Foreign joins and joins of partitions would take the flag at its word. */
	if (joinrel->reloptkind != RELOPT_JOINREL || joinrel->fdwroutine != NULL ||
		joinrel->part_scheme != NULL || !is_parallel_safe(root, (Node *) joinrel->reltarget->exprs))
		return false;

	while ((relid = bms_next_member(joinrel->relids, relid)) >= 0)
	{
		const RelOptInfo *member = root->simple_rel_array[relid];

		foreach(cell, member != NULL ? member->joininfo : NIL)
		{
			RestrictInfo *restrictinfo = lfirst(cell);

			if (bms_is_subset(restrictinfo->required_relids, joinrel->relids) &&
				!is_parallel_safe(root, (Node *) restrictinfo))
				return false;
		}
	}

	foreach(cell, root->eq_classes)
	{
		const EquivalenceClass *class = lfirst(cell);

		if (bms_membership(bms_intersect(class->ec_relids, joinrel->relids)) == BMS_MULTIPLE &&
			!class_is_parallel_safe(root, class, joinrel->relids))
			return false;
	}
	return true;
}

/* May the join have a partial path?  Whoever makes one must set consider_parallel. */
bool
bhj_may_be_partial(const BhjJoinRequest *request)
{
	return request->outerrel->partial_pathlist != NIL &&
		   (request->joinrel->consider_parallel ||
			may_become_parallel(request->root, request->joinrel));
}

/* Could collecting this side raise an error?  Only a plain table is known not to. */
bool
bhj_needs_guard(const BhjJoin *join)
{
	const RelOptInfo *rel = join->build.rel;
	const RangeTblEntry *rte =
		IS_SIMPLE_REL(rel) ? planner_rt_fetch(rel->relid, join->build.root) : NULL;
	List *exprs = list_copy(rel->reltarget->exprs);
	ListCell *cell;

	if (rte == NULL || rte->rtekind != RTE_RELATION || rte->relkind != RELKIND_RELATION || rte->inh)
		return true;

	foreach(cell, rel->baserestrictinfo)
		exprs = lappend(exprs, lfirst_node(RestrictInfo, cell)->clause);
	foreach(cell, join->hash_clauses)
		exprs = lappend(exprs, lsecond(lfirst_node(OpExpr, cell)->args));
	return bhj_expr_can_fail((Node *) exprs);
}

/* The cheapest path of the build side that the leader can run under a Gather, or NULL. */
Path *
bhj_leader_input(const BhjJoinRequest *request, Cost *cost)
{
	List *paths = NIL;
	ListCell *cell;

	foreach(cell, request->innerrel->pathlist)
	{
		if (!any_path(lfirst(cell), request->root, cannot_be_under_gather))
			paths = lappend(paths, lfirst(cell));
	}
	return bhj_cheapest_input(request->root, paths, false, cost);
}

/* Would it go unnoticed that the leader collects the build side before the join is reached? */
bool
bhj_may_collect_early(const BhjJoin *join, Path *probe)
{
	PlannerInfo *root = join->build.root;

	return !may_be_skipped(root, join->guarded) && !has_effects(root) &&
		   !(join->guarded && any_path(probe, root, cannot_run_twice));
}
