/*
 * effects.c
 *	  Tells whether it can be noticed that an expression or a plan ran, or how often.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "batch/expr.h"
#include "compat.h"
#include "executor/plan.h"
#include "planner/children.h"
#include "planner/effects.h"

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

/* The built-in comparisons and LIKE, known by their selectivity functions. */
static bool
is_plain_comparison(const OpExpr *op)
{
	const Const *pattern = llast(op->args);
	Oid left;
	Oid right;

	/* Rows and arrays may hold what cannot be compared, and strings need a collation. */
	op_input_types(op->opno, &left, &right);
	if (op->opno >= FirstUnpinnedObjectId || get_typtype(right) == TYPTYPE_PSEUDO ||
		(type_is_collatable(right) && !OidIsValid(op->inputcollid)))
		return false;

	switch (get_oprrest(op->opno))
	{
		case F_EQSEL:
		case F_NEQSEL:
		case F_SCALARLTSEL:
		case F_SCALARLESEL:
		case F_SCALARGTSEL:
		case F_SCALARGESEL:
			return true;
		case F_LIKESEL:
		case F_NLIKESEL:
		case F_ICLIKESEL:
		case F_ICNLIKESEL:
			return IsA(pattern, Const) && right == TEXTOID && !pattern->constisnull &&
				   strchr(TextDatumGetCString(pattern->constvalue), '\\') == NULL &&
				   get_collation_isdeterministic(op->inputcollid);
		default:
			return false;
	}
}

/* Integer division and remainder fail only for a divisor of 0 or -1. */
static bool
is_safe_division(const OpExpr *op)
{
	Const *divisor = llast(op->args);
	Oid function = get_opcode(op->opno);

	if (!IsA(divisor, Const) || divisor->constisnull)
		return false;
	if (function == F_INT8MOD || function == F_INT8DIV)
		return DatumGetInt64(divisor->constvalue) > 0;
	return (function == F_INT4MOD || function == F_INT4DIV || function == F_INT84DIV) &&
		   DatumGetInt32(divisor->constvalue) > 0;
}

static bool
call_can_fail(Node *call, Oid function, List *args)
{
	return bhj_call_can_fail(function, exprInputCollation(call), args) ||
		   func_volatile(function) == PROVOLATILE_VOLATILE;
}

static bool
operator_can_fail(Node *call, Oid opno, List *args)
{
	return call_can_fail(call, get_opcode(opno), args);
}

/* Until the query is planned, such a column is a plain Var that hides its expression. */
static bool
may_read_virtual_column(const Query *query)
{
	bool found = false;
	ListCell *cell;

	foreach(cell, query->rtable)
	{
		const RangeTblEntry *rte = lfirst(cell);
		Relation relation;

		if (rte->rtekind != RTE_RELATION)
			continue;
		relation = relation_open(rte->relid, NoLock);
		found |= bhj_has_virtual_columns(RelationGetDescr(relation));
		relation_close(relation, NoLock);
	}
	return found;
}

static bool
can_fail(Node *node, void *context)
{
	if (node == NULL)
		return false;

	switch (nodeTag(node))
	{
		case T_Query:
			return ((Query *) node)->hasAggs || ((Query *) node)->hasWindowFuncs ||
				   may_read_virtual_column((Query *) node) ||
				   query_tree_walker((Query *) node, can_fail, context, 0);
		case T_SubPlan:
			if (((SubPlan *) node)->args != NIL)
				return true;
			break;
		case T_OpExpr:
			if (!is_plain_comparison((OpExpr *) node) && !is_safe_division((OpExpr *) node) &&
				operator_can_fail(node, ((OpExpr *) node)->opno, ((OpExpr *) node)->args))
				return true;
			break;
		case T_DistinctExpr:
		case T_NullIfExpr:
			if (operator_can_fail(node, ((OpExpr *) node)->opno, ((OpExpr *) node)->args))
				return true;
			break;
		case T_FuncExpr:
			if (call_can_fail(node, ((FuncExpr *) node)->funcid, ((FuncExpr *) node)->args))
				return true;
			break;
		case T_ScalarArrayOpExpr:
			if (operator_can_fail(node, ((ScalarArrayOpExpr *) node)->opno,
								  ((ScalarArrayOpExpr *) node)->args))
				return true;
			break;
		case T_ArrayExpr:
			/* The dimensions of subarrays may differ. */
			if (((ArrayExpr *) node)->multidims)
				return true;
			break;
		case T_BooleanTest:
		case T_BoolExpr:
		case T_CaseExpr:
		case T_CaseTestExpr:
		case T_CoalesceExpr:
		case T_CollateExpr:
		case T_Const:
		case T_FromExpr:
		case T_JoinExpr:
		case T_List:
		case T_NullTest:
		case T_Param:
		case T_PlaceHolderVar:
		case T_RangeTblRef:
		case T_RelabelType:
		case T_SetOperationStmt:
		case T_SQLValueFunction:
		case T_TargetEntry:
		case T_Var:
			break;
		default:
			return true;
	}
	return expression_tree_walker(node, can_fail, context);
}

/* Could it matter on which rows this is evaluated?  Errs towards true. */
bool
bhj_row_can_fail(Node *expr)
{
	return can_fail(expr, NULL);
}

/* Could it matter whether this is evaluated at all?  A parameter may run an InitPlan. */
bool
bhj_expr_can_fail(Node *expr)
{
	return can_fail(expr, NULL) || bhj_has_exec_param(expr) || contain_subplans(expr);
}

/* Does this only scan tables, or collect such scans, in a way that no row can make fail? */
bool
bhj_plan_cannot_fail(const Plan *plan)
{
	List *exprs = bhj_stock_scan_exprs(plan);
	ListCell *cell;

	if (exprs != NIL)
		return !bhj_expr_can_fail((Node *) exprs);

	if (bhj_is_node(plan, &bhj_exchange_methods) || bhj_is_node(plan, &bhj_scan_methods))
		exprs = list_make2(plan->targetlist, ((const CustomScan *) plan)->custom_exprs);
	else if (!IsA(plan, Append))
		return false;

	foreach(cell, bhj_plan_children(plan))
	{
		if (!bhj_plan_cannot_fail(lfirst(cell)))
			return false;
	}
	return !bhj_expr_can_fail((Node *) exprs);
}
