/*
 * rows.c
 *	  Bounds the rows of a relation.
 *
 * The planner's own figure is taken where it rests on statistics.  Wherever it took a default
 * instead, for a selectivity or for the size of a source, the bound allows for the worst.
 *
 * The paths of a subquery's relations may have been freed, so a relation that is proved empty is
 * known by its having no rows, which is true of no other.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"

#include "planner/estimate/internal.h"

/* What CREATE FUNCTION assumes. */
#define DEFAULT_FUNCTION_ROWS 1000

/* The relations whose members in an equivalence class have statistics, and the others. */
typedef struct BlindClass
{
	Relids seen;
	Relids blind;
} BlindClass;

typedef struct SetReturningCalls
{
	PlannerInfo *root;
	BhjRowBound bound;
} SetReturningCalls;

static BhjRowBound
bound_of(double rows, int grounds)
{
	return (BhjRowBound){rows, rows, grounds};
}

/* As many as fit in the pages if every variable-length value is empty. */
static double
most_heap_rows(Relation relation, BlockNumber pages)
{
	TupleDesc descriptor = RelationGetDescr(relation);
	Size width = SizeofHeapTupleHeader;

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);

		if (!attribute->attisdropped && !attribute->atthasmissing && !bhj_is_virtual(attribute))
			width += Max(attribute->attlen, 1);
	}
	return pages * ceil((double) (BLCKSZ - SizeOfPageHeaderData) /
						(double) (MAXALIGN(width) + sizeof(ItemIdData)));
}

/* postgres_fdw's option, which other wrappers have copied.  A table's overrides its server's. */
static bool
uses_remote_estimate(Oid relid)
{
	ForeignTable *table = GetForeignTable(relid);
	ListCell *cell;

	foreach(cell, list_concat_copy(table->options, GetForeignServer(table->serverid)->options))
	{
		DefElem *option = lfirst(cell);
		bool value;

		if (strcmp(option->defname, "use_remote_estimate") == 0)
			return parse_bool(defGetString(option), &value) && value;
	}
	return false;
}

static BhjRowBound
bound_table(RelOptInfo *rel, RangeTblEntry *rte)
{
	Relation relation = relation_open(rte->relid, NoLock);
	Form_pg_class entry = relation->rd_rel;
	BhjRowBound bound = bound_of(rel->tuples, BHJ_GROUND_STATISTICS);

	if (rte->relkind == RELKIND_FOREIGN_TABLE)
	{
		if (uses_remote_estimate(rte->relid))
			bound = bound_of(rel->rows, BHJ_GROUND_REMOTE);
		else if (entry->reltuples < 0)
			bound = bound_of(INFINITY, 0);
	}
	else if (entry->reltuples < 0 || (entry->relpages == 0 && rel->pages > 0))
	{
		bound.grounds = BHJ_GROUND_DISK;
		if (relation->rd_tableam == GetHeapamTableAmRoutine() && rte->tablesample == NULL)
		{
			/* Core allows a new table 10 pages, but partitions often stay empty for months. */
			bool unused = IS_OTHER_REL(rel) && RelationGetNumberOfBlocks(relation) == 0;

			bound = bound_of(unused ? 0 : most_heap_rows(relation, rel->pages), BHJ_GROUND_DISK);
		}
	}
	relation_close(relation, NoLock);
	return bound;
}

static double
supported_rows(PlannerInfo *root, FuncExpr *call, RegProcedure support)
{
	SupportRequestRows request = {
		.type = T_SupportRequestRows, .root = root, .funcid = call->funcid, .node = (Node *) call};

	/* This one answers even for an array that it cannot see. */
	if (support == F_ARRAY_UNNEST_SUPPORT)
	{
		Node *array = estimate_expression_value(root, linitial(call->args));

		if (!IsA(array, Const) && !IsA(array, ArrayExpr))
			return INFINITY;
	}
	return DatumGetPointer(OidFunctionCall1(support, PointerGetDatum(&request))) != NULL ?
			   request.rows :
			   INFINITY;
}

/* The rows that one call returns. */
double
bhj_function_rows(PlannerInfo *root, Node *call, int *grounds)
{
	FuncExpr *function = (FuncExpr *) call;
	HeapTuple tuple;
	RegProcedure support;
	double declared;
	double rows;

	if (IsA(call, OpExpr) && ((OpExpr *) call)->opretset)
		return INFINITY;
	if (!IsA(call, FuncExpr) || !function->funcretset)
	{
		*grounds |= BHJ_GROUND_COUNTED;
		return 1;
	}

	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function->funcid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function->funcid);
	support = ((Form_pg_proc) GETSTRUCT(tuple))->prosupport;
	declared = ((Form_pg_proc) GETSTRUCT(tuple))->prorows;
	ReleaseSysCache(tuple);

	rows = OidIsValid(support) ? supported_rows(root, function, support) : INFINITY;
	if (isfinite(rows))
	{
		*grounds |= BHJ_GROUND_COUNTED;
		return clamp_row_est(rows);
	}

	/* The ROWS of a built-in function was written with no thought of this call. */
	if (function->funcid < FirstNormalObjectId || declared == DEFAULT_FUNCTION_ROWS)
		return INFINITY;
	*grounds |= BHJ_GROUND_DECLARED;
	return clamp_row_est(declared);
}

static BhjRowBound
bound_functions(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	Path *path = rel->cheapest_total_path;
	double most = 0;
	int grounds = 0;
	ListCell *cell;

	/* Citus does this for its intermediate results. */
	if (path != NULL && path->param_info == NULL && path->rows != rel->rows)
		return bound_of(path->rows, BHJ_GROUND_CORRECTED);

	foreach(cell, rte->functions)
	{
		double rows =
			bhj_function_rows(root, lfirst_node(RangeTblFunction, cell)->funcexpr, &grounds);

		most = Max(most, rows);
	}
	return bound_of(most, grounds);
}

/* The planner's state for a subquery or a CTE, or NULL if the relation is neither. */
PlannerInfo *
bhj_subquery_root(PlannerInfo *root, RelOptInfo *rel)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	ListCell *cte;
	ListCell *plan;

	if (rte->rtekind != RTE_CTE || rte->self_reference)
		return rel->subroot;

	for (Index level = 0; level < rte->ctelevelsup; level++)
		root = root->parent_root;
	forboth(cte, root->parse->cteList, plan, root->cte_plan_ids)
	{
		if (strcmp(lfirst_node(CommonTableExpr, cte)->ctename, rte->ctename) == 0 &&
			lfirst_int(plan) > 0)
			return list_nth(root->glob->subroots, lfirst_int(plan) - 1);
	}
	return NULL;
}

/* The AppendRelInfos of the partitions, children or UNION ALL branches that will be scanned. */
List *
bhj_live_children(PlannerInfo *root, RelOptInfo *rel)
{
	List *children = NIL;
	ListCell *cell;

	foreach(cell, root->append_rel_list)
	{
		AppendRelInfo *info = lfirst(cell);
		RelOptInfo *child = root->simple_rel_array[info->child_relid];

		if (info->parent_relid == rel->relid && child != NULL && child->rows > 0)
			children = lappend(children, info);
	}
	return children;
}

static void
add_bound(BhjRowBound *sum, BhjRowBound part)
{
	sum->rows += part.rows;
	sum->unfiltered += part.unfiltered;
	sum->grounds |= part.grounds;
}

static BhjRowBound
bound_source(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	PlannerInfo *subroot;

	switch (rte->rtekind)
	{
		case RTE_RELATION:
			return bound_table(rel, rte);
		case RTE_FUNCTION:
			return bound_functions(root, rel, rte);
		case RTE_VALUES:
		case RTE_RESULT:
		case RTE_NAMEDTUPLESTORE:
			return bound_of(rel->tuples, BHJ_GROUND_COUNTED);
		default:
			subroot = bhj_subquery_root(root, rel);
			return subroot != NULL ? bhj_bound_query(subroot) : bound_of(INFINITY, 0);
	}
}

static void
bound_base_rel(PlannerInfo *root, RelOptInfo *rel, BhjRelCache *cache)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	BhjRowBound bound = rte->inh ? bound_of(0, 0) : bound_source(root, rel, rte);
	bool remote = rte->rtekind == RTE_RELATION && (bound.grounds & BHJ_GROUND_REMOTE);
	List *known = NIL;
	List *opaque = NIL;
	ListCell *cell;

	/* Core estimates only what is left of a UNION ALL's filters in its branches. */
	foreach(cell, rte->inh && rte->rtekind == RTE_SUBQUERY ? NIL : rel->baserestrictinfo)
	{
		RestrictInfo *filter = lfirst(cell);

		if (filter->pseudoconstant)
			continue;
		if (bhj_filter_is_opaque(root, (Node *) filter->clause, rel->relid, remote))
			opaque = lappend(opaque, filter);
		else
			known = lappend(known, filter);
	}

	if (rte->inh)
	{
		foreach(cell, bhj_live_children(root, rel))
		{
			AppendRelInfo *child = lfirst(cell);

			add_bound(&bound, bhj_bound_rows(root, find_base_rel(root, child->child_relid)));
		}
	}
	else if (remote)
	{
		/* The figure is for the filtered rows, and the other server's defaults are like ours. */
		Selectivity guessed = clauselist_selectivity(root, opaque, 0, JOIN_INNER, NULL);

		/* Core has taken so few rows for the whole table, and found an equality less selective. */
		if (opaque != NIL && rel->tuples < DEFAULT_NUM_DISTINCT)
			guessed = Min(guessed, DEFAULT_EQ_SEL);
		bound = bound_of(guessed > 0 ? bound.rows / guessed : INFINITY, bound.grounds);
		known = NIL;
	}
	else if (opaque == NIL && bound.rows == rel->tuples)
		bound.rows = rel->rows;
	else if (isfinite(bound.rows))
		bound.rows =
			clamp_row_est(bound.rows * clauselist_selectivity(root, known, 0, JOIN_INNER, NULL));

	if (opaque != NIL && !rte->inh)
		bound.grounds |= BHJ_GROUND_OPAQUE;
	*cache = (BhjRelCache){true, bound, known, cache->profiles};
}

/* Lists the join conditions whose selectivity is a default. */
static void
find_doubts(PlannerInfo *root, BhjQueryCache *cache)
{
	MemoryContext caller = MemoryContextSwitchTo(root->planner_cxt);
	ListCell *cell;
	ListCell *inner;

	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		foreach(cell, find_base_rel(root, i)->joininfo)
		{
			RestrictInfo *clause = lfirst(cell);

			if (!clause->pseudoconstant && !list_member_ptr(cache->opaque_joins, clause) &&
				bhj_join_clause_is_opaque(root, (Node *) clause->clause))
				cache->opaque_joins = lappend(cache->opaque_joins, clause);
		}
	}

	foreach(cell, root->eq_classes)
	{
		EquivalenceClass *equivalence = lfirst(cell);
		BlindClass found = {0};

		if (equivalence->ec_has_const || list_length(equivalence->ec_members) < 2)
			continue;
		foreach(inner, equivalence->ec_members)
		{
			EquivalenceMember *member = lfirst(inner);
			Relids *set;

			if (member->em_is_child)
				continue;
			set = bhj_has_statistics(root, (Node *) member->em_expr) ? &found.seen : &found.blind;
			*set = bms_add_members(*set, member->em_relids);
		}
		if (bms_membership(found.blind) == BMS_MULTIPLE)
			cache->blind_classes =
				lappend(cache->blind_classes, memcpy(palloc(sizeof(found)), &found, sizeof(found)));
	}
	cache->doubts_listed = true;
	MemoryContextSwitchTo(caller);
}

/* The factor by which default selectivities have shrunk a join of these relations. */
static double
guessed_reduction(PlannerInfo *root, Relids relids)
{
	BhjQueryCache *cache = bhj_query_cache(root);
	double factor = 1;
	ListCell *cell;

	if (!cache->doubts_listed)
		find_doubts(root, cache);

	foreach(cell, cache->opaque_joins)
	{
		RestrictInfo *clause = lfirst(cell);
		Selectivity selectivity = clause->norm_selec > 0 ? clause->norm_selec : clause->outer_selec;

		if (selectivity > 0 && selectivity < 1 && bms_is_subset(clause->required_relids, relids))
			factor /= selectivity;
	}
	foreach(cell, cache->blind_classes)
	{
		BlindClass *equivalence = lfirst(cell);
		int members = 0;

		if (bms_overlap(equivalence->seen, relids))
			continue;
		for (int i = -1; (i = bms_next_member(equivalence->blind, i)) >= 0;)
		{
			if (bms_is_member(i, relids) && members++ > 0)
				factor *= DEFAULT_NUM_DISTINCT;
		}
	}
	return factor;
}

/* Within this join, does a relation only decide which rows of the others are kept? */
static bool
only_filters(PlannerInfo *root, int relid, Relids relids)
{
	ListCell *cell;

	foreach(cell, root->join_info_list)
	{
		SpecialJoinInfo *join = lfirst(cell);

		if ((join->jointype == JOIN_SEMI || join->jointype == JOIN_ANTI) &&
			bms_is_member(relid, join->min_righthand) && bms_is_subset(join->min_lefthand, relids))
			return true;
	}
	return false;
}

/* Scales the planner's figure by all that it may have left out, up to the Cartesian product. */
static BhjRowBound
bound_join_rel(PlannerInfo *root, RelOptInfo *rel)
{
	double factor =
		guessed_reduction(root, IS_OTHER_REL(rel) ? rel->top_parent_relids : rel->relids);
	int grounds = factor > 1 ? BHJ_GROUND_OPAQUE : 0;
	double product = 1;

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
	{
		RelOptInfo *member = root->simple_rel_array[i];
		BhjRowBound bound;

		/* Outer joins have numbers among the relations'. */
		if (member == NULL || member->rows <= 0)
			continue;
		bound = bhj_bound_rows(root, member);
		grounds |= bound.grounds;
		factor *= Max(bound.rows / member->rows, 1);
		if (!only_filters(root, i, rel->relids))
			product *= Max(bound.rows, 1);
	}
	return bound_of(Max(Min(rel->rows * factor, product), rel->rows), grounds);
}

BhjRowBound
bhj_bound_rows(PlannerInfo *root, RelOptInfo *rel)
{
	BhjRelCache *cache;

	if (rel->rows <= 0)
		return bound_of(0, BHJ_GROUND_COUNTED);
	if (IS_JOIN_REL(rel))
		return bound_join_rel(root, rel);

	cache = &bhj_query_cache(root)->rels[rel->relid];
	if (!cache->has_bound)
	{
		MemoryContext caller;

		if (!bhj_descend(root))
			return bound_of(INFINITY, 0);
		caller = MemoryContextSwitchTo(root->planner_cxt);
		bound_base_rel(root, rel, cache);
		MemoryContextSwitchTo(caller);
		bhj_ascend(root);
	}
	return cache->bound;
}

/* The rows that a planned subquery takes from its FROM and WHERE, or from its set operands. */
BhjRowBound
bhj_bound_query_input(PlannerInfo *subroot)
{
	BhjRowBound sum = bound_of(0, 0);
	int relid;
	ListCell *cell;

	if (subroot->hasRecursion)
		return bound_of(INFINITY, 0);
	if (subroot->parse->setOperations != NULL)
	{
		for (relid = 1; relid < subroot->simple_rel_array_size; relid++)
		{
			RelOptInfo *operand = subroot->simple_rel_array[relid];

			if (operand != NULL && operand->subroot != NULL)
				add_bound(&sum, bhj_bound_query(operand->subroot));
		}
		return sum;
	}

	if (bms_is_empty(subroot->all_baserels))
		return bound_of(1, BHJ_GROUND_COUNTED);
	if (bms_get_singleton_member(subroot->all_baserels, &relid))
		return bhj_bound_rows(subroot, find_base_rel(subroot, relid));
	foreach(cell, subroot->join_rel_list)
	{
		RelOptInfo *rel = lfirst(cell);

		if (bms_is_subset(subroot->all_baserels, rel->relids))
			return bhj_bound_rows(subroot, rel);
	}
	return bound_of(INFINITY, 0);
}

static bool
multiply_by_calls(Node *node, void *context)
{
	SetReturningCalls *calls = context;

	if (node == NULL || !expression_returns_set(node))
		return false;
	calls->bound.rows *= bhj_function_rows(calls->root, node, &calls->bound.grounds);
	return expression_tree_walker(node, multiply_by_calls, context);
}

static double
bound_groups(PlannerInfo *subroot, List *clauses, double rows)
{
	return bhj_count_groups(subroot, get_sortgrouplist_exprs(clauses, subroot->parse->targetList),
							rows);
}

/* The rows that a planned subquery returns. */
BhjRowBound
bhj_bound_query(PlannerInfo *subroot)
{
	Query *query = subroot->parse;
	SetReturningCalls calls = {subroot, bhj_bound_query_input(subroot)};
	BhjRowBound *bound = &calls.bound;

	check_stack_depth();
	bound->rows = Max(bound->rows, 1);
	if (query->groupClause != NIL || query->groupingSets != NIL || query->hasAggs ||
		subroot->hasHavingQual)
		bound->rows = bound_groups(subroot, query->groupClause, bound->rows) *
					  Max(list_length(query->groupingSets), 1);
	if (query->havingQual != NULL)
		bound->grounds |= BHJ_GROUND_OPAQUE;
	if (query->hasTargetSRFs)
		multiply_by_calls((Node *) query->targetList, &calls);
	if (query->distinctClause != NIL)
		bound->rows = bound_groups(subroot, query->distinctClause, bound->rows);

	if (query->limitCount != NULL && query->limitOption != LIMIT_OPTION_WITH_TIES)
	{
		Const *limit = (Const *) estimate_expression_value(subroot, query->limitCount);

		if (IsA(limit, Const) && !limit->constisnull &&
			(double) DatumGetInt64(limit->constvalue) < bound->rows)
			return bound_of(clamp_row_est((double) DatumGetInt64(limit->constvalue)),
							BHJ_GROUND_LIMIT);
	}
	return bound_of(bound->rows, bound->grounds | BHJ_GROUND_SUBQUERY);
}
