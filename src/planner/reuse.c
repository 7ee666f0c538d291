/*
 * reuse.c
 *	  Finds the exchanges of a finished plan that would build the same table.
 *
 * Each exchange gets a signature: a list of everything that decides which rows its subtree
 * gives, free of range table numbers, for equal() to compare.  Row security is in the scans'
 * filters by now, and privileges are checked for every table before any is read.  A kind of node
 * that is not known here has no signature, so foreign tables, samples, functions and worktables
 * are never shared.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "batch/key.h"
#include "executor/plan.h"
#include "planner/children.h"
#include "planner/effects.h"
#include "planner/finish.h"

typedef struct Signature
{
	const PlannedStmt *stmt;
	Plan *exchange;
	List *numbers;
	List *exprs;
	uint32 hash; /* of the numbers */
} Signature;

static void
add_number(Signature *signature, int64 number)
{
	signature->numbers = lappend_int(signature->numbers, (int) number);
	signature->hash = hash_combine(signature->hash, murmurhash32((uint32) number));
}

/* In a finished plan, a Var refers to a child or to the node's only table. */
static Node *
renumber(Node *node, Signature *signature)
{
	const Var *var = (const Var *) node;

	if (node == NULL)
		return NULL;
	if (!IsA(node, Var))
		return expression_tree_mutator(node, renumber, signature);

	/* A whole row of no named type takes its field names from the range table. */
	if (var->varattno == InvalidAttrNumber && var->vartype == RECORDOID)
	{
		RowExpr *row = makeNode(RowExpr);

		row->row_typeid = RECORDOID;
		row->colnames = rt_fetch(var->varno, signature->stmt->rtable)->eref->colnames;
		return (Node *) row;
	}
	return (Node *) makeVar(IS_SPECIAL_VARNO(var->varno) ? var->varno : 1, var->varattno,
							var->vartype, var->vartypmod, var->varcollid, 0);
}

static void
add_exprs(Signature *signature, void *exprs)
{
	signature->exprs = lappend(signature->exprs, renumber(exprs, signature));
}

static void
add_table(Signature *signature, const Plan *plan)
{
	add_number(signature,
			   rt_fetch(((const Scan *) plan)->scanrelid, signature->stmt->rtable)->relid);
}

/* The table does not depend on the probe side's type, if that is hashed in the same way. */
static void
add_join_key(Signature *signature, Oid opno, Oid collation)
{
	Oid build_equality;

	if (!get_compatible_hash_operators(opno, NULL, &build_equality))
		build_equality = opno;
	add_number(signature, build_equality);
	add_number(signature, bhj_key_kind(opno, collation));
	add_number(signature, collation);
}

/* Who collects makes no difference, except that the leader's table has no TOAST pointers. */
static void
add_exchange(Signature *signature, const CustomScan *exchange)
{
	List *items = exchange->custom_private;
	BhjExchangeOptions options;
	ListCell *opno;
	ListCell *collation;

	memcpy(&options, bhj_options(&exchange->scan.plan), sizeof(options));
	if (options.collectors != BHJ_COLLECT_LEADER)
		options.collectors = BHJ_COLLECT_EACH;
	options.participants = options.reuse_id = 0;
	options.guarded = false;
	options.estimated_bytes = 0;
	add_exprs(signature, bhj_make_options(&options, sizeof(options)));

	forboth(opno, list_nth(items, BHJ_EXCHANGE_OPERATORS), collation,
			list_nth(items, BHJ_EXCHANGE_COLLATIONS))
		add_join_key(signature, lfirst_oid(opno), lfirst_oid(collation));
	signature->exprs = lappend(signature->exprs, list_nth(items, BHJ_EXCHANGE_COLUMNS));
}

/* Its keys and the Aggrefs' arguments are in custom_exprs. */
static bool
add_batch_aggregate(Signature *signature, const CustomScan *scan)
{
	ListCell *cell;

	foreach(cell, list_nth(scan->custom_private, BHJ_AGGREGATE_CLAUSES))
		add_number(signature, lfirst_node(SortGroupClause, cell)->eqop);
	for_each_from(cell, scan->custom_scan_tlist, list_length(outerPlan(scan)->targetlist))
	{
		const Aggref *aggref = (const Aggref *) lfirst_node(TargetEntry, cell)->expr;

		if (!IsA(aggref, Aggref))
			return false;
		add_number(signature, aggref->aggfnoid);
		add_number(signature, aggref->inputcollid);
		add_number(signature, aggref->aggsplit);
		add_number(signature, aggref->aggdistinct != NIL);
	}
	return list_length(list_nth(scan->custom_private, BHJ_AGGREGATE_SETS)) == 1;
}

static bool
add_custom_scan(Signature *signature, const Plan *plan)
{
	const CustomScan *scan = (const CustomScan *) plan;

	if (bhj_is_node(plan, &bhj_scan_methods))
		add_table(signature, plan);
	else if (bhj_is_node(plan, &bhj_exchange_methods))
		add_exchange(signature, scan);
	else if (bhj_is_node(plan, &bhj_join_methods))
	{
		const BhjJoinOptions *options = bhj_options(plan);

		add_number(signature, options->type);
		add_number(signature, options->null_aware);
	}
	else if (bhj_is_node(plan, &bhj_aggregate_methods))
	{
		if (!add_batch_aggregate(signature, scan))
			return false;
	}
	else
		return false;

	add_exprs(signature, scan->custom_exprs);
	return true;
}

static void
add_join(Signature *signature, const Join *join, List *clauses)
{
	add_number(signature, join->jointype);
	add_number(signature, join->inner_unique);
	add_exprs(signature, list_make2(join->joinqual, clauses));
}

/* The columns that a node groups or sorts by. */
static void
add_keys(Signature *signature, int count, const AttrNumber *columns, const Oid *operators,
		 const Oid *collations)
{
	add_number(signature, count);
	for (int i = 0; i < count; i++)
	{
		add_number(signature, columns[i]);
		add_number(signature, operators[i]);
		add_number(signature, collations[i]);
	}
}

static bool
add_aggregate(Signature *signature, const Agg *agg)
{
	add_number(signature, agg->aggstrategy);
	add_number(signature, agg->aggsplit);
	add_keys(signature, agg->numCols, agg->grpColIdx, agg->grpOperators, agg->grpCollations);
	return agg->groupingSets == NIL && agg->chain == NIL;
}

static void
add_group(Signature *signature, const Group *group)
{
	add_keys(signature, group->numCols, group->grpColIdx, group->grpOperators,
			 group->grpCollations);
}

static void
add_unique(Signature *signature, const Unique *unique)
{
	add_keys(signature, unique->numCols, unique->uniqColIdx, unique->uniqOperators,
			 unique->uniqCollations);
}

/* For any node that sorts or merges.  The order decides which row a DISTINCT ON keeps. */
#define add_order(signature, node)                                                                 \
	do                                                                                             \
	{                                                                                              \
		add_keys(signature, (node)->numCols, (node)->sortColIdx, (node)->sortOperators,            \
				 (node)->collations);                                                              \
		for (int i = 0; i < (node)->numCols; i++)                                                  \
			add_number(signature, (node)->nullsFirst[i]);                                          \
	} while (0)

static bool
add_cte_scan(Signature *signature, const CteScan *scan)
{
	const Plan *cte = list_nth(signature->stmt->subplans, scan->ctePlanId - 1);

	add_number(signature, scan->ctePlanId);
	return bms_is_empty(cte->extParam);
}

/* Adds what is particular to a kind of node. */
static bool
add_details(Signature *signature, const Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_SeqScan:
			add_table(signature, plan);
			return true;
		case T_IndexScan:
			add_number(signature, ((const IndexScan *) plan)->indexid);
			add_number(signature, ((const IndexScan *) plan)->indexorderdir);
			add_exprs(signature, ((const IndexScan *) plan)->indexqualorig);
			return ((const IndexScan *) plan)->indexorderby == NIL;
		case T_IndexOnlyScan:
			add_number(signature, ((const IndexOnlyScan *) plan)->indexid);
			add_number(signature, ((const IndexOnlyScan *) plan)->indexorderdir);
			add_exprs(signature, ((const IndexOnlyScan *) plan)->indexqual);
			return ((const IndexOnlyScan *) plan)->indexorderby == NIL;
		case T_BitmapHeapScan:
			add_table(signature, plan);
			add_exprs(signature, ((const BitmapHeapScan *) plan)->bitmapqualorig);
			return true;
		case T_ValuesScan:
			add_exprs(signature, ((const ValuesScan *) plan)->values_lists);
			return true;
		case T_CteScan:
			return add_cte_scan(signature, (const CteScan *) plan);
		case T_CustomScan:
			return add_custom_scan(signature, plan);
		case T_NestLoop:
			add_join(signature, (const Join *) plan, NIL);
			return true;
		case T_MergeJoin:
			add_join(signature, (const Join *) plan, ((const MergeJoin *) plan)->mergeclauses);
			return true;
		case T_HashJoin:
			add_join(signature, (const Join *) plan, ((const HashJoin *) plan)->hashclauses);
			return true;
		case T_Agg:
			return add_aggregate(signature, (const Agg *) plan);
		case T_Sort:
		case T_IncrementalSort:
			add_order(signature, (const Sort *) plan);
			return true;
		case T_GatherMerge:
			add_order(signature, (const GatherMerge *) plan);
			return true;
		case T_MergeAppend:
			add_order(signature, (const MergeAppend *) plan);
			return true;
		case T_Group:
			add_group(signature, (const Group *) plan);
			return true;
		case T_Unique:
			add_unique(signature, (const Unique *) plan);
			return true;
		case T_Result:
			add_exprs(signature, ((const Result *) plan)->resconstantqual);
			return true;
		case T_Append:
		case T_Gather:
		case T_Hash:
		case T_Material:
		case T_SubqueryScan:
			return true;
		default:
			return false;
	}
}

static bool
add_plan(Signature *signature, const Plan *plan)
{
	/* A bitmap scan's own conditions say all that its children do. */
	List *children = IsA(plan, BitmapHeapScan) ? NIL : bhj_plan_children(plan);
	ListCell *cell;

	check_stack_depth();
	add_number(signature, nodeTag(plan));
	add_number(signature, list_length(children));
	add_exprs(signature, list_make2(get_tlist_exprs(plan->targetlist, true), plan->qual));
	if (plan->initPlan != NIL || !add_details(signature, plan))
		return false;

	foreach(cell, children)
	{
		if (!add_plan(signature, lfirst(cell)))
			return false;
	}
	return true;
}

/* Returns NULL if the exchange might give other rows another time. */
static Signature *
make_signature(const PlannedStmt *stmt, Plan *exchange)
{
	Signature *signature = palloc0(sizeof(Signature));
	ListCell *cell;

	signature->stmt = stmt;
	signature->exchange = exchange;
	if (!add_plan(signature, exchange))
		return NULL;

	foreach(cell, signature->exprs)
	{
		Node *expr = lfirst(cell);

		if (expr == NULL || IsA(expr, IntList))
			continue;
		if (contain_subplans(expr) || bhj_has_exec_param(expr) || contain_volatile_functions(expr))
			return NULL;
	}
	return signature;
}

static int
compare_hashes(const ListCell *left, const ListCell *right)
{
	uint32 a = ((const Signature *) lfirst(left))->hash;
	uint32 b = ((const Signature *) lfirst(right))->hash;

	return (a > b) - (a < b);
}

static BhjExchangeOptions *
options_of(const Plan *exchange)
{
	return bhj_options(exchange);
}

/* In the branches of a Parallel Append, each process would otherwise build for itself. */
static void
share(Plan *exchange, int reuse_id)
{
	BhjExchangeOptions *options = options_of(exchange);

	options->reuse_id = reuse_id;
	if (options->collectors == BHJ_COLLECT_EACH && exchange->parallel_aware)
		options->collectors = BHJ_COLLECT_FIRST;
}

static Signature *
find_equal(List *signatures, const Signature *wanted)
{
	ListCell *cell;

	foreach(cell, signatures)
	{
		Signature *signature = lfirst(cell);

		if (equal(signature->numbers, wanted->numbers) && equal(signature->exprs, wanted->exprs))
			return signature;
	}
	return NULL;
}

/* The guard of a join runs a second instance of those below it, which should not collect again. */
static bool
shares_with_guard(const Plan *exchange)
{
	return options_of(exchange)->collectors == BHJ_COLLECT_LEADER &&
		   bms_is_empty(outerPlan(exchange)->extParam) &&
		   !bhj_has_exec_param((Node *) ((const CustomScan *) exchange)->custom_exprs);
}

/* Gives the same reuse_id to those of a statement's exchanges that are identical. */
void
bhj_assign_reuse_ids(const PlannedStmt *stmt, List *exchanges)
{
	List *signatures = NIL;
	List *originals = NIL; /* with the current hash */
	int last_id = 0;
	ListCell *cell;

	if (list_length(exchanges) < 2)
		return;

	foreach(cell, exchanges)
	{
		/* A variable's table is shared already, and in another way. */
		Signature *signature =
			options_of(lfirst(cell))->variable ? NULL : make_signature(stmt, lfirst(cell));

		if (signature != NULL)
			signatures = lappend(signatures, signature);
		if (shares_with_guard(lfirst(cell)))
			share(lfirst(cell), ++last_id);
	}

	list_sort(signatures, compare_hashes);
	foreach(cell, signatures)
	{
		Signature *signature = lfirst(cell);
		Signature *original;

		if (originals != NIL && ((Signature *) linitial(originals))->hash != signature->hash)
			originals = NIL;
		original = find_equal(originals, signature);
		if (original == NULL)
		{
			originals = lappend(originals, signature);
			continue;
		}
		if (options_of(original->exchange)->reuse_id == 0)
			share(original->exchange, ++last_id);
		share(signature->exchange, options_of(original->exchange)->reuse_id);
	}
}
