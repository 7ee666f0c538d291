/*
 * join_clauses.c
 *	  Sorts a join's clauses into keys and filters, and finds the columns that they need.
 *
 * Functions that can refuse the join return the reason, or NULL.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/effects.h"
#include "planner/join.h"

/* Its operator is invalid if the original has no commutator. */
OpExpr *
bhj_commuted(const OpExpr *clause)
{
	OpExpr *commuted = makeNode(OpExpr);

	*commuted = *clause;
	commuted->opno = get_commutator(clause->opno);
	commuted->opfuncid = InvalidOid;
	commuted->args = list_make2(lsecond(clause->args), linitial(clause->args));
	return commuted;
}

/* Returns the clause with the probe side on its left, or NULL if it cannot be a key. */
static OpExpr *
as_hash_clause(OpExpr *clause, Relids left, Relids right, const BhjJoinRequest *request)
{
	Relids probe = request->outerrel->relids;
	Relids build = request->innerrel->relids;
	Oid build_equality;

	if (bms_is_subset(left, build) && bms_is_subset(right, probe))
		clause = bhj_commuted(clause);
	else if (!bms_is_subset(left, probe) || !bms_is_subset(right, build))
		return NULL;

	if (!OidIsValid(clause->opno))
		return NULL;
	if (bhj_key_kind(clause->opno, clause->inputcollid) == BHJ_KEY_OTHER &&
		(!op_strict(clause->opno) ||
		 !get_compatible_hash_operators(clause->opno, NULL, &build_equality)))
		return NULL;
	return clause;
}

/* Recognizes (x = y) IS NOT FALSE, to which NOT IN is rewritten. */
static OpExpr *
as_null_aware_clause(const RestrictInfo *restrictinfo, const BhjJoinRequest *request)
{
	BooleanTest *test = (BooleanTest *) restrictinfo->clause;
	OpExpr *clause;
	Relids left;
	Relids right;

	if (!IsA(test, BooleanTest) || test->booltesttype != IS_NOT_FALSE || !is_opclause(test->arg))
		return NULL;
	clause = (OpExpr *) test->arg;
	if (list_length(clause->args) != 2 ||
		!op_hashjoinable(clause->opno, exprType(linitial(clause->args))))
		return NULL;

	left = pull_varnos(request->root, linitial(clause->args));
	right = pull_varnos(request->root, lsecond(clause->args));
	return as_hash_clause(clause, left, right, request);
}

const char *
bhj_classify_clauses(BhjJoin *join, const BhjJoinRequest *request)
{
	ListCell *cell;

	foreach(cell, request->extra->restrictlist)
	{
		RestrictInfo *restrictinfo = lfirst_node(RestrictInfo, cell);
		OpExpr *key = NULL;

		if (restrictinfo->pseudoconstant)
		{
			if (!BHJ_HAS_JOIN_GATING)
				return "the join has a condition that uses no table";
			continue;
		}
		if (bhj_is_volatile(request->root, (Node *) restrictinfo))
			return "a join condition is volatile";

		if (IS_OUTER_JOIN(join->type) &&
			RINFO_IS_PUSHED_DOWN(restrictinfo, request->joinrel->relids))
		{
			join->output_filter = lappend(join->output_filter, restrictinfo);
			continue;
		}
		if (restrictinfo->can_join && OidIsValid(restrictinfo->hashjoinoperator))
			key = as_hash_clause((OpExpr *) restrictinfo->clause, restrictinfo->left_relids,
								 restrictinfo->right_relids, request);
		if (key != NULL)
			join->hash_clauses = lappend(join->hash_clauses, key);
		else
			join->join_filter = lappend(join->join_filter, restrictinfo);
	}

	if (join->type == JOIN_ANTI && join->hash_clauses == NIL && list_length(join->join_filter) == 1)
	{
		OpExpr *key = as_null_aware_clause(linitial(join->join_filter), request);

		join->null_aware = key != NULL;
		join->hash_clauses = key != NULL ? list_make1(key) : NIL;
		join->join_filter = NIL;
	}
	return join->hash_clauses == NIL ? "the join has no hashable equality condition" : NULL;
}

static bool
is_column(const void *node)
{
	return IsA(node, Var) || IsA(node, PlaceHolderVar);
}

/* The entry of a list that is the same Var or PlaceHolderVar, whichever joins have nulled it. */
Expr *
bhj_find_input(List *inputs, const Expr *column)
{
	const Var *var = (const Var *) column;
	ListCell *cell;

	foreach(cell, inputs)
	{
		Var *input = lfirst(cell);

		if (nodeTag(input) != nodeTag(column))
			continue;
		if (IsA(input, Var) ?
				input->varno == var->varno && input->varattno == var->varattno :
				((PlaceHolderVar *) input)->phid == ((const PlaceHolderVar *) column)->phid)
			return (Expr *) input;
	}
	return NULL;
}

static bool
is_same_form(const Expr *left, const Expr *right)
{
	if (IsA(left, Var))
		return bhj_same_nulling_rels((const Var *) left, (const Var *) right, varnullingrels);
	return bhj_same_nulling_rels((const PlaceHolderVar *) left, (const PlaceHolderVar *) right,
								 phnullingrels);
}

/* Adds the children's columns that an expression uses.  Returns false if one comes in two forms. */
static bool
add_inputs(BhjJoin *join, const BhjJoinRequest *request, Node *expr)
{
	bool consistent = true;
	ListCell *cell;

	foreach(cell, pull_var_clause(expr, PVC_INCLUDE_PLACEHOLDERS))
	{
		Expr *column = lfirst(cell);
		Expr *known = bhj_find_input(join->inputs, column);

		if (known != NULL)
			consistent &= is_same_form(known, column);
		else if (IsA(column, Var) || bhj_find_input(request->outerrel->reltarget->exprs, column) ||
				 bhj_find_input(request->innerrel->reltarget->exprs, column))
			join->inputs = lappend(join->inputs, column);
		else /* a placeholder that this join computes */
			consistent &= add_inputs(join, request, (Node *) ((PlaceHolderVar *) column)->phexpr);
	}
	return consistent;
}

static bool
has_only_columns(const RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, rel->reltarget->exprs)
	{
		if (!is_column(lfirst(cell)))
			return false;
	}
	return true;
}

/*
 * Since 16 a Var says which outer joins may have nulled it, and a custom scan's tuple can hold each
 * Var in one form only.  That must be the output's, so the output comes first; the clauses are made
 * to match it.
 */
const char *
bhj_find_inputs(BhjJoin *join, const BhjJoinRequest *request)
{
	ListCell *cell;

	if (!has_only_columns(request->outerrel) || !has_only_columns(request->innerrel))
		return "a whole row of a partition is used";
	if (!add_inputs(join, request, (Node *) request->joinrel->reltarget->exprs))
		return "a column is needed both with and without the nulls of an outer join";

	foreach(cell, join->join_filter)
		add_inputs(join, request, (Node *) lfirst_node(RestrictInfo, cell)->clause);
	foreach(cell, join->output_filter)
		add_inputs(join, request, (Node *) lfirst_node(RestrictInfo, cell)->clause);

	foreach(cell, request->innerrel->reltarget->exprs)
	{
		if (bhj_find_input(join->inputs, lfirst(cell)) != NULL)
			join->build.columns = lappend(join->build.columns, lfirst(cell));
	}
	return NULL;
}

/* Copies an expression, with its columns in the form that they have in inputs. */
Node *
bhj_match_inputs(Node *expr, List *inputs)
{
	Expr *input;

	if (expr == NULL)
		return NULL;
	if (is_column(expr) && (input = bhj_find_input(inputs, (Expr *) expr)) != NULL)
		return (Node *) copyObject(input);
	return expression_tree_mutator(expr, bhj_match_inputs, inputs);
}
