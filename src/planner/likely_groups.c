/*
 * likely_groups.c
 *	  How many groups a BatchAggregate is likely to find.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "batch/expr.h"
#include "planner/likely_groups.h"

/* By name, since each of these has many forms. */
static bool
is_bucket_function(Oid function)
{
	static const char *const names[] = {
		"ceil",	 "ceiling", "char_length", "floor",	 "left",	  "length", "mod",
		"right", "round",	"split_part",  "substr", "substring", "trunc",	"width_bucket"};
	const char *name = get_func_name(function);

	for (int i = 0; i < lengthof(names); i++)
	{
		if (strcmp(name, names[i]) == 0)
			return true;
	}
	return false;
}

/* Most functions of numbers and strings keep values apart; those of other types merge them. */
static bool
keeps_values_apart(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var))
		return TypeCategory(exprType(node)) == TYPCATEGORY_NUMERIC ||
			   TypeCategory(exprType(node)) == TYPCATEGORY_STRING;
	if (IsA(node, CaseExpr) ||
		(IsA(node, OpExpr) && strpbrk(get_opname(((OpExpr *) node)->opno), "/%") != NULL) ||
		(IsA(node, FuncExpr) && is_bucket_function(((FuncExpr *) node)->funcid)))
		return false;
	return expression_tree_walker(node, keeps_values_apart, context);
}

static bool
merges_values(Node *expr)
{
	return bhj_plain_column((Expr *) expr) == -1 && !IsA(expr, PlaceHolderVar) &&
		   (exprType(expr) == BOOLOID || !keeps_values_apart(expr, NULL));
}

/*
 * Core takes an expression to have as many values as its columns, which for a month of a timestamp
 * would rule partial aggregation out.
 */
static double
groups_of_keys(PlannerInfo *root, List *keys, double rows)
{
	List *columns = NIL;
	double groups = 1;
	ListCell *cell;

	foreach(cell, keys)
	{
		if (merges_values(lfirst(cell)))
			groups *= DEFAULT_NUM_DISTINCT;
		else
			columns = lappend(columns, lfirst(cell));
	}
	return Min(groups * estimate_num_groups(root, columns, rows, NULL, NULL),
			   estimate_num_groups(root, keys, rows, NULL, NULL));
}

/* For all grouping sets together, with a further key if one is given. */
double
bhj_likely_groups(PlannerInfo *root, const BhjAggregation *aggregation, Expr *further_key,
				  double rows)
{
	double groups = 0;
	ListCell *set;
	ListCell *clause;
	ListCell *key;

	foreach(set, aggregation->sets)
	{
		List *keys = further_key != NULL ? list_make1(further_key) : NIL;

		forboth(clause, aggregation->clauses, key, aggregation->keys)
		{
			if (list_member_int(lfirst(set),
								(int) lfirst_node(SortGroupClause, clause)->tleSortGroupRef))
				keys = lappend(keys, lfirst(key));
		}
		groups += groups_of_keys(root, keys, rows);
	}
	return groups;
}
