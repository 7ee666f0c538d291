/*
 * not_in.c
 *	  Turns NOT IN into a form that the planner makes an anti join of.
 *
 * As a condition of WHERE, "x NOT IN (S)" keeps the same rows as
 *
 *	  NOT EXISTS (SELECT FROM (S) s WHERE (x = s.y) IS NOT FALSE)
 *
 * whatever is NULL or empty.  join_clauses.c recognizes that join clause as a null-aware key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

#include "planner/citus.h"
#include "planner/effects.h"
#include "planner/not_in.h"

typedef struct Search
{
	bool rewrite; /* or else only count */
	int found;
} Search;

/* Returns the sublink, and its equality operator, if a condition is a NOT IN that can be a join. */
static SubLink *
match_not_in(Node *condition, Oid *equality)
{
	bool negated = is_notclause(condition);
	SubLink *sublink = (SubLink *) (negated ? (Node *) get_notclausearg(condition) : condition);
	OpExpr *test;
	Node *probe;

	if (!IsA(sublink, SubLink) || sublink->subLinkType != (negated ? ANY_SUBLINK : ALL_SUBLINK) ||
		!is_opclause(sublink->testexpr))
		return NULL;

	test = (OpExpr *) sublink->testexpr;
	probe = linitial(test->args);
	*equality = negated ? test->opno : get_negator(test->opno);
	if (!OidIsValid(*equality) || !op_hashjoinable(*equality, exprType(probe)) ||
		!op_strict(*equality) || !op_strict(test->opno))
		return NULL;

	if (!contain_vars_of_level(probe, 0) || checkExprHasSubLink(probe) ||
		contain_vars_of_level(sublink->subselect, 1) ||
		contain_volatile_functions(sublink->testexpr))
		return NULL;
	if (contain_volatile_functions(sublink->subselect) &&
		!bhj_is_intermediate_result((Query *) sublink->subselect))
		return NULL;

	/* Core never hashes "<> ALL", and so reads the subquery only as far as it has to. */
	if (!negated && bhj_row_can_fail(sublink->subselect))
		return NULL;
	return sublink;
}

/* In a sublink's test, the subquery's column is a Param. */
static Node *
replace_subquery_column(Node *node, void *context)
{
	Param *param = (Param *) node;

	if (node != NULL && IsA(node, Param) && param->paramkind == PARAM_SUBLINK)
		return (Node *) makeVar(1, param->paramid, param->paramtype, param->paramtypmod,
								param->paramcollid, 0);
	return expression_tree_mutator(node, replace_subquery_column, context);
}

static Node *
make_not_exists(SubLink *sublink, Oid equality)
{
	Query *subquery = castNode(Query, sublink->subselect);
	OpExpr *comparison = castNode(OpExpr, sublink->testexpr);
	BooleanTest *test = makeNode(BooleanTest);
	RangeTblRef *from = makeNode(RangeTblRef);
	Query *query = makeNode(Query);
	ParseNamespaceItem *item;

	/* Both move one query level down. */
	IncrementVarSublevelsUp((Node *) subquery, 1, 1);
	IncrementVarSublevelsUp((Node *) comparison, 1, 0);

	/* If the subquery were flattened, its constants would be cast while planning. */
	if (subquery->limitOffset == NULL && bhj_row_can_fail(lsecond(comparison->args)))
		subquery->limitOffset = (Node *) makeNullConst(INT8OID, -1, InvalidOid);

	comparison->opno = equality;
	comparison->opfuncid = get_opcode(equality);
	test->arg = (Expr *) replace_subquery_column((Node *) comparison, NULL);
	test->booltesttype = IS_NOT_FALSE;
	test->location = -1;

	item = addRangeTableEntryForSubquery(make_parsestate(NULL), subquery,
										 makeAlias(BHJ_NOT_IN_ALIAS, NIL), false, true);
	from->rtindex = 1;
	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = list_make1(item->p_rte);
	query->jointree = makeFromExpr(list_make1(from), (Node *) test);

	sublink->subLinkType = EXISTS_SUBLINK;
	sublink->testexpr = NULL;
	sublink->operName = NIL;
	sublink->subselect = (Node *) query;
	return (Node *) make_notclause((Expr *) sublink);
}

static void
search_conjuncts(Node **condition, Search *search)
{
	SubLink *sublink;
	Oid equality;
	ListCell *cell;

	check_stack_depth();
	if (is_andclause(*condition))
	{
		foreach(cell, ((BoolExpr *) *condition)->args)
			search_conjuncts((Node **) &lfirst(cell), search);
	}
	else if (*condition != NULL && (sublink = match_not_in(*condition, &equality)) != NULL)
	{
		search->found++;
		if (search->rewrite)
			*condition = make_not_exists(sublink, equality);
	}
}

static void
search_join_tree(Node *node, Search *search)
{
	ListCell *cell;

	check_stack_depth();
	if (IsA(node, FromExpr))
	{
		foreach(cell, ((FromExpr *) node)->fromlist)
			search_join_tree(lfirst(cell), search);
		search_conjuncts(&((FromExpr *) node)->quals, search);
	}
	else if (IsA(node, JoinExpr))
	{
		JoinExpr *join = (JoinExpr *) node;

		search_join_tree(join->larg, search);
		search_join_tree(join->rarg, search);
		if (join->jointype == JOIN_INNER)
			search_conjuncts(&join->quals, search);
	}
}

/* Visits every query level, inner ones first, but only the expressions that can hold one. */
static bool
search_queries(Node *node, Search *search)
{
	Query *query = (Query *) node;
	ListCell *cell;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, search_queries, search);

	check_stack_depth();
	foreach(cell, query->cteList)
		search_queries(lfirst_node(CommonTableExpr, cell)->ctequery, search);
	foreach(cell, query->rtable)
		search_queries((Node *) lfirst_node(RangeTblEntry, cell)->subquery, search);
	if (!query->hasSubLinks)
		return false;

	query_tree_walker(query, search_queries, search,
					  QTW_IGNORE_RANGE_TABLE | QTW_IGNORE_CTE_SUBQUERIES);

	/* bhj takes no join whose rows may have to be checked again after a concurrent update. */
	if (query->commandType == CMD_SELECT && query->rowMarks == NIL)
		search_join_tree((Node *) query->jointree, search);
	return false;
}

static int
search_not_in(Query *query, bool rewrite)
{
	Search search = {rewrite, 0};

	search_queries((Node *) query, &search);
	return search.found;
}

bool
bhj_has_not_in(Query *query)
{
	return search_not_in(query, false) > 0;
}

/* Rewrites the query in place, and returns how many conditions it changed. */
int
bhj_rewrite_not_in(Query *query)
{
	return search_not_in(query, true);
}

/* Is this what the planner makes of an uncorrelated NOT IN? */
static bool
is_not_in_subplan(const RestrictInfo *condition)
{
	bool negated = is_notclause(condition->clause);
	SubPlan *subplan =
		(SubPlan *) (negated ? get_notclausearg(condition->clause) : condition->clause);

	return IsA(subplan, SubPlan) && subplan->args == NIL &&
		   subplan->subLinkType == (negated ? ANY_SUBLINK : ALL_SUBLINK);
}

static Cost
cost_per_row(PlannerInfo *root, RestrictInfo *condition)
{
	QualCost cost;

	cost_qual_eval_node(&cost, (Node *) condition, root);
	return cost.per_tuple;
}

/* Is there an expression that can fail, and that sees only the rows of "rel" that pass NOT IN? */
static bool
guards_expression(PlannerInfo *root, RelOptInfo *rel, RestrictInfo *not_in)
{
	bool after = false;
	ListCell *cell;

	/* A scan tests its conditions in order of cost, and those that cost the same as written. */
	foreach(cell, list_member_ptr(rel->baserestrictinfo, not_in) ? rel->baserestrictinfo : NIL)
	{
		RestrictInfo *other = lfirst(cell);
		Cost extra = cost_per_row(root, other) - cost_per_row(root, not_in);

		if (other == not_in)
			after = true;
		else if (other->security_level >= not_in->security_level &&
				 (extra > 0 || (extra == 0 && after)) && bhj_row_can_fail((Node *) other->clause))
			return true;
	}

	foreach(cell, rel->joininfo)
		if (lfirst(cell) != not_in &&
			bhj_row_can_fail((Node *) lfirst_node(RestrictInfo, cell)->clause))
			return true;

	for (int i = -1; (i = bms_next_member(rel->eclass_indexes, i)) >= 0;)
	{
		EquivalenceClass *class = list_nth(root->eq_classes, i);

		/* A class without sources only stands for a sort key, which is computed later. */
		foreach(cell, class->ec_has_const ? NIL : class->ec_sources)
		{
			RestrictInfo *source = lfirst(cell);

			if (bms_membership(source->clause_relids) == BMS_MULTIPLE &&
				bhj_row_can_fail((Node *) source->clause))
				return true;
		}
	}

	foreach(cell, root->placeholder_list)
	{
		PlaceHolderInfo *placeholder = lfirst(cell);

		if (bms_overlap(placeholder->ph_eval_at, rel->relids) &&
			bhj_row_can_fail((Node *) placeholder->ph_var))
			return true;
	}

	return !bms_is_empty(rel->lateral_referencers);
}

/*
 * Stock PostgreSQL tests NOT IN in the scan, so "x NOT IN (SELECT 0) AND 1 / x > 0" works, and
 * would fail if NOT IN became a join that runs later.  Given a planned level of the query as it was
 * written, says whether it has such a case.
 */
bool
bhj_not_in_is_guard(PlannerInfo *root)
{
	for (int index = -1; (index = bms_next_member(root->all_baserels, index)) >= 0;)
	{
		RelOptInfo *rel = root->simple_rel_array[index];
		List *conditions = list_concat_copy(rel->baserestrictinfo, rel->joininfo);
		ListCell *cell;

		foreach(cell, conditions)
			if (is_not_in_subplan(lfirst(cell)) && guards_expression(root, rel, lfirst(cell)))
				return true;
	}
	return false;
}
