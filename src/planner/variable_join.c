/*
 * variable_join.c
 *	  Recognizes the joins that can probe a broadcast variable's table as it is.
 *
 * That table holds every row and column, so the relation's own filters become join filters.  The
 * exchange still has a child, a scan without those filters.  It runs only if the variable turns out
 * to be unusable for the query's snapshot.
 */
#include "postgres.h"

#include "access/table.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/plancat.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/effects.h"
#include "planner/join.h"
#include "variable/variable.h"

/*
 * Returns NULL unless the side is a plain scan of a variable.  Row security must see a row before
 * the key's operator does, so it rules the lookup out.
 */
static BhjVariable *
open_variable(PlannerInfo *root, const RelOptInfo *rel)
{
	const RangeTblEntry *rte = IS_SIMPLE_REL(rel) ? planner_rt_fetch(rel->relid, root) : NULL;
	Relation relation;
	BhjVariable *variable;

	if (rte == NULL || rte->rtekind != RTE_RELATION || rte->inh || rte->tablesample != NULL ||
		rte->securityQuals != NIL)
		return NULL;

	relation = table_open(rte->relid, NoLock);
	variable = bhj_variable_describe(relation);
	if (variable != NULL && variable->is_plain)
		return variable;
	table_close(relation, NoLock);
	return NULL;
}

bool
bhj_is_variable(PlannerInfo *root, const RelOptInfo *rel)
{
	BhjVariable *variable = open_variable(root, rel);

	if (variable != NULL)
		table_close(variable->relation, NoLock);
	return variable != NULL;
}

/* Does the clause find the same rows as the index on this key does? */
static bool
looks_up(const OpExpr *clause, Form_pg_attribute key)
{
	Expr *stored = lsecond(clause->args);
	Oid own_equality = bhj_key_operator(key->atttypid);
	BhjKeyKind kind = bhj_key_kind(clause->opno, clause->inputcollid);
	Oid equality;

	while (IsA(stored, RelabelType))
		stored = ((RelabelType *) stored)->arg;
	return IsA(stored, Var) && ((Var *) stored)->varattno == key->attnum &&
		   get_compatible_hash_operators(clause->opno, NULL, &equality) &&
		   equality == own_equality && kind == bhj_key_kind(own_equality, key->attcollation) &&
		   (kind != BHJ_KEY_OTHER || clause->inputcollid == key->attcollation);
}

static OpExpr *
find_lookup(List *clauses, Form_pg_attribute key)
{
	ListCell *cell;

	foreach(cell, clauses)
	{
		if (looks_up(lfirst(cell), key))
			return lfirst(cell);
	}
	return NULL;
}

static bool
is_fixed(const Node *node)
{
	return IsA(node, Const) || IsA(node, Param) ||
		   (IsA(node, RelabelType) && is_fixed((Node *) ((const RelabelType *) node)->arg));
}

/* The filters of the form "constant = column".  Core makes one of a join clause on a fixed key. */
static List *
fixed_keys(const RelOptInfo *rel)
{
	List *clauses = NIL;
	ListCell *cell;

	foreach(cell, rel->baserestrictinfo)
	{
		OpExpr *clause = (OpExpr *) lfirst_node(RestrictInfo, cell)->clause;

		if (!is_opclause(clause) || list_length(clause->args) != 2 ||
			!op_hashjoinable(clause->opno, exprType(linitial(clause->args))) ||
			!op_strict(clause->opno))
			continue;
		if (is_fixed(linitial(clause->args)))
			clauses = lappend(clauses, clause);
		else if (is_fixed(lsecond(clause->args)) && OidIsValid(get_commutator(clause->opno)))
			clauses = lappend(clauses, bhj_commuted(clause));
	}
	return clauses;
}

/* A clause for each key, in their order; NIL unless at least one comes from the join. */
static List *
key_clauses(const BhjJoin *join, const BhjVariable *variable)
{
	List *clauses = NIL;
	bool joined = false;

	for (int i = 0; i < variable->nkeys; i++)
	{
		Form_pg_attribute key = bhj_variable_attribute(variable, i);
		OpExpr *clause = find_lookup(join->hash_clauses, key);

		joined |= clause != NULL;
		if (clause == NULL && (clause = find_lookup(fixed_keys(join->build.rel), key)) == NULL)
			return NIL;
		clauses = lappend(clauses, clause);
	}
	return joined ? clauses : NIL;
}

static bool
reads_stored_columns(Node *expr)
{
	ListCell *cell;

	foreach(cell, pull_var_clause(expr, PVC_INCLUDE_PLACEHOLDERS))
	{
		if (!IsA(lfirst(cell), Var) || ((Var *) lfirst(cell))->varattno <= 0)
			return false;
	}
	return true;
}

/* Can the relation's output and filters be computed after the lookup? */
static bool
can_defer_scan(const BhjJoin *join)
{
	const RelOptInfo *rel = join->build.rel;
	ListCell *cell;

	/* NOT IN must know whether any row that passes has a null key. */
	if (join->null_aware && rel->baserestrictinfo != NIL)
		return false;
	foreach(cell, rel->baserestrictinfo)
	{
		RestrictInfo *filter = lfirst(cell);

		if (filter->pseudoconstant || bhj_is_volatile(join->build.root, (Node *) filter) ||
			!reads_stored_columns((Node *) filter->clause))
			return false;
	}
	return bms_is_empty(rel->lateral_relids) &&
		   reads_stored_columns((Node *) rel->reltarget->exprs);
}

/* Exact if the table has been built since the server started. */
static double
variable_bytes(const BhjVariable *variable, const RelOptInfo *rel)
{
	Oid relation = RelationGetRelid(variable->relation);
	Size known = bhj_variable_size(relation);

	return known > 0 ? (double) known : rel->tuples * get_relation_data_width(relation, NULL);
}

static void
add_filter(BhjJoin *join, RestrictInfo *filter)
{
	ListCell *cell;

	join->join_filter = lappend(join->join_filter, filter);
	foreach(cell, pull_var_clause((Node *) filter->clause, PVC_INCLUDE_PLACEHOLDERS))
	{
		Var *column = lfirst(cell);

		if (IsA(column, Var) && column->varno == (int) join->build.rel->relid &&
			bhj_find_input(join->build.columns, (Expr *) column) == NULL)
			join->build.columns = lappend(join->build.columns, column);
	}
}

static void
look_up_by(BhjJoin *join, List *keys)
{
	PlannerInfo *root = join->build.root;
	RelOptInfo *rel = join->build.rel;
	List *join_filter = join->join_filter;
	ListCell *cell;

	join->join_filter = NIL;
	join->build.columns = list_copy(join->build.columns);
	foreach(cell, rel->baserestrictinfo)
		add_filter(join, lfirst(cell));
	foreach(cell, list_difference_ptr(join->hash_clauses, keys))
		add_filter(join, make_simple_restrictinfo(root, lfirst(cell)));
	join->join_filter = list_concat(join->join_filter, join_filter);

	join->variable = true;
	join->hash_clauses = join->build.hash_clauses = keys;
	join->build.distinct &= join->join_filter == NIL;
	join->build.path = create_seqscan_path(root, rel, NULL, 0);
	bhj_set_disabled_nodes(join->build.path, 0);
}

/* Turns a described join into a lookup in a variable, if it can be one. */
void
bhj_use_variable(BhjJoin *join, BhjDemand demand)
{
	BhjVariable *variable = open_variable(join->build.root, join->build.rel);
	List *keys;
	double bytes;

	if (variable == NULL)
		return;
	keys = can_defer_scan(join) ? key_clauses(join, variable) : NIL;
	bytes = variable_bytes(variable, join->build.rel);
	table_close(variable->relation, NoLock);

	/* Every query would have to load one that the cache has no room for. */
	if (keys == NIL || (demand != BHJ_FORCED && bytes > (double) bhj_variable_size_limit()))
		return;

	look_up_by(join, keys);
	join->estimate.bounded = true;
	join->estimate.basis = "broadcast variable";
	join->estimate.grounds = BHJ_GROUND_VARIABLE;
	join->estimate.bytes = bytes;
	join->estimate.limit_needed = 0;
}

/* Makes the scan that core has planned give every row, with the columns that the filters read. */
void
bhj_unfilter_scan(const BhjJoin *join, Plan *scan)
{
	ListCell *cell;

	Assert(IsA(scan, SeqScan));
	scan->qual = NIL;
	scan->plan_rows = clamp_row_est(join->build.rel->tuples);
	foreach(cell, join->build.columns)
	{
		if (bhj_find_input(get_tlist_exprs(scan->targetlist, true), lfirst(cell)) == NULL)
			scan->targetlist = add_to_flat_tlist(scan->targetlist, list_make1(lfirst(cell)));
	}
}
