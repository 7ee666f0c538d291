/*
 * effects.c
 *	  Tells whether it can be noticed that an expression or a plan ran, or how often.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

#include "planner/join.h"

static bool
has_volatile_subplan(Node *node, PlannerInfo *root)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
		return has_volatile_subplan((Node *) ((RestrictInfo *) node)->clause, root);
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, has_volatile_subplan, root, 0);
	if (IsA(node, SubPlan))
	{
		PlannerInfo *subroot = list_nth(root->glob->subroots, ((SubPlan *) node)->plan_id - 1);

		if (bhj_is_volatile(root, (Node *) subroot->parse))
			return true;
	}
	return expression_tree_walker(node, has_volatile_subplan, root);
}

/* As contain_volatile_functions, which does not look inside SubPlans. */
bool
bhj_is_volatile(PlannerInfo *root, Node *expr)
{
	return contain_volatile_functions(expr) ||
		   (root->glob->subplans != NIL && has_volatile_subplan(expr, root));
}

static bool
has_exec_param(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, RestrictInfo))
		return has_exec_param((Node *) ((RestrictInfo *) node)->clause, context);
	if (IsA(node, Param))
		return ((Param *) node)->paramkind != PARAM_EXTERN;
	return expression_tree_walker(node, has_exec_param, context);
}

/* Does it use a value from an InitPlan, a nested loop or an outer query? */
bool
bhj_has_exec_param(Node *expr)
{
	return has_exec_param(expr, NULL);
}

static bool
is_leaky(Oid function, void *context)
{
	return !get_func_leakproof(function);
}

/* A leakproof function raises no error that depends on its arguments. */
static bool
can_fail(Node *node, void *context)
{
	if (node == NULL)
		return false;
	switch (nodeTag(node))
	{
		case T_Param:
			return ((Param *) node)->paramkind != PARAM_EXTERN;
		case T_OpExpr:
		case T_FuncExpr:
		case T_ScalarArrayOpExpr:
			if (check_functions_in_node(node, is_leaky, NULL))
				return true;
			break;
		case T_List:
		case T_TargetEntry:
		case T_Var:
		case T_Const:
		case T_RelabelType:
		case T_BoolExpr:
		case T_NullTest:
		case T_BooleanTest:
			break;
		default:
			return true;
	}
	return expression_tree_walker(node, can_fail, context);
}

bool
bhj_expr_can_fail(Node *expr)
{
	return can_fail(expr, NULL);
}

/* Does this only scan tables, or collect such scans, in a way that no row can make fail? */
bool
bhj_plan_cannot_fail(const Plan *plan)
{
	List *exprs = bhj_stock_scan_exprs(plan);
	ListCell *cell;

	if (exprs != NIL)
		return !can_fail((Node *) exprs, NULL);

	if (bhj_is_node(plan, &bhj_exchange_methods) || bhj_is_node(plan, &bhj_scan_methods))
		exprs = list_make2(plan->targetlist, ((const CustomScan *) plan)->custom_exprs);
	else if (!IsA(plan, Append))
		return false;

	foreach(cell, bhj_plan_children(plan))
	{
		if (!bhj_plan_cannot_fail(lfirst(cell)))
			return false;
	}
	return !can_fail((Node *) exprs, NULL);
}
