/*
 * expr.c
 *	  Compiles an expression into a tree of loops, and runs filters.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "batch/decimal.h"
#include "batch/expr_internal.h"

/* Each node takes a vector and some stack, so core evaluates an expression with more of them. */
#define MAX_NODES 256

typedef struct Conversion
{
	BhjExpr expr;
	BhjExpr *arg;
} Conversion;

BhjExprScope *
bhj_expr_scope(ScanState *node, bool sees_codes)
{
	BhjExprScope *scope = palloc(sizeof(BhjExprScope));

	*scope = (BhjExprScope){node, sees_codes, bhj_next_id()};
	return scope;
}

/* Allocates a zeroed struct of the given size that starts with a BhjExpr. */
void *
bhj_expr_create(BhjExprScope *scope, Size size, BhjEval eval, int cost)
{
	BhjExpr *expr = palloc0(size);

	expr->eval = eval;
	expr->scope = scope;
	expr->cost = cost;
	expr->column = -1;
	if (cost > 0)
		expr->space = bhj_vector_create(CurrentMemoryContext);
	return expr;
}

BhjExpr *
bhj_expr_adopt(BhjExpr *parent, BhjExpr *child)
{
	parent->can_fail |= child->can_fail;
	parent->cost += child->constant ? 0 : child->cost;
	return child;
}

/* The check that core makes before it calls a function; a typed loop stands in for that call. */
void
bhj_check_execute(Oid function, Oid user)
{
	AclResult result = bhj_function_aclcheck(function, user);

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_FUNCTION, get_func_name(function));
	InvokeFunctionExecuteHook(function);
}

static bool
add_columns(Node *node, Bitmapset **columns)
{
	if (node != NULL && IsA(node, Var))
		*columns = bms_add_member(*columns, ((Var *) node)->varattno - 1);
	return expression_tree_walker(node, add_columns, columns);
}

Bitmapset *
bhj_columns_of(Node *node)
{
	Bitmapset *columns = NULL;

	add_columns(node, &columns);
	return columns;
}

/* The column that an expression merely names, or -1. */
int
bhj_plain_column(Expr *expr)
{
	while (IsA(expr, RelabelType))
		expr = ((RelabelType *) expr)->arg;
	return IsA(expr, Var) ? ((Var *) expr)->varattno - 1 : -1;
}

static BhjVector
eval_to_decimal(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	BhjExpr *arg = ((Conversion *) expr)->arg;

	return bhj_decimals_from_numerics(arg->eval(arg, batch, selection), selection,
									  expr->space.values, batch->memory);
}

static BhjVector
eval_to_numeric(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	BhjExpr *arg = ((Conversion *) expr)->arg;
	BhjVector decimals = arg->eval(arg, batch, selection);
	MemoryContext caller = MemoryContextSwitchTo(batch->memory);

	bhj_foreach_row(row, selection)
	{
		if (!bhj_is_null(decimals, row))
			expr->space.values[row] = bhj_decimal_to_numeric(decimals.values[row]);
	}
	MemoryContextSwitchTo(caller);
	return (BhjVector){expr->space.values, decimals.nulls};
}

static BhjExpr *
convert(BhjExpr *arg, bool decimal)
{
	Conversion *conversion;

	if (arg->decimal == decimal)
		return arg;
	conversion =
		bhj_expr_create(arg->scope, sizeof(Conversion), decimal ? eval_to_decimal : eval_to_numeric,
						decimal ? BHJ_COST_BYTES : BHJ_COST_CALL);
	conversion->arg = bhj_expr_adopt(&conversion->expr, arg);
	conversion->expr.decimal = decimal;
	return &conversion->expr;
}

static BhjExpr *
compile_operator(BhjExprScope *scope, OpExpr *op)
{
	BhjExpr *like = bhj_compile_like(scope, op);
	bool decimal;

	if (like != NULL)
		return like;
	if (list_length(op->args) == 2 && bhj_has_comparison(op->opno, op->inputcollid, &decimal))
		return bhj_make_comparison(op->opno, op->inputcollid,
								   bhj_compile(scope, linitial(op->args), decimal),
								   bhj_compile(scope, lsecond(op->args), decimal));
	return bhj_compile_call(scope, (Expr *) op, op->opfuncid, op->inputcollid, op->args);
}

static BhjExpr *
compile_node(BhjExprScope *scope, Expr *expr, bool decimal)
{
	switch (nodeTag(expr))
	{
		case T_Var:
			return bhj_compile_var(scope, (Var *) expr, decimal);
		case T_RelabelType:
			return bhj_compile(scope, ((RelabelType *) expr)->arg, decimal);
		case T_OpExpr:
			return compile_operator(scope, (OpExpr *) expr);
		case T_FuncExpr:
			return bhj_compile_call(scope, expr, ((FuncExpr *) expr)->funcid,
									((FuncExpr *) expr)->inputcollid, ((FuncExpr *) expr)->args);
		case T_ScalarArrayOpExpr:
			{
				BhjExpr *set = bhj_compile_word_set(scope, (ScalarArrayOpExpr *) expr);

				return set != NULL ? set : bhj_compile_in_list(scope, (ScalarArrayOpExpr *) expr);
			}
		case T_BoolExpr:
			return bhj_compile_bool(scope, (BoolExpr *) expr);
		case T_NullTest:
			return bhj_compile_null_test(scope, (NullTest *) expr);
		case T_BooleanTest:
			return bhj_compile_boolean_test(scope, (BooleanTest *) expr);
		case T_CaseExpr:
			return bhj_compile_case(scope, (CaseExpr *) expr, decimal);
		case T_CoalesceExpr:
			return bhj_compile_coalesce(scope, (CoalesceExpr *) expr, decimal);
		default:
			return NULL;
	}
}

static bool
exceeds_budget(Node *node, int *budget)
{
	if (node == NULL)
		return false;
	return --*budget < 0 || expression_tree_walker(node, exceeds_budget, budget);
}

BhjExpr *
bhj_compile(BhjExprScope *scope, Expr *expr, bool decimal)
{
	Bitmapset *columns = bhj_columns_of((Node *) expr);
	bool has_subplan = contain_subplans((Node *) expr);
	int budget = MAX_NODES;
	int column;
	BhjExpr *result;

	if (bms_is_empty(columns) && !has_subplan)
		return bhj_compile_constant(scope, expr, decimal);

	if (scope->sees_codes && !has_subplan && (decimal || bhj_plain_column(expr) < 0) &&
		bms_get_singleton_member(columns, &column))
	{
		scope->sees_codes = false;
		result = bhj_compile(scope, expr, decimal);
		scope->sees_codes = true;
		return bhj_once_for_each_code(result, column, bhj_type(exprType((Node *) expr)));
	}

	result = exceeds_budget((Node *) expr, &budget) ? NULL : compile_node(scope, expr, decimal);
	return convert(result != NULL ? result : bhj_compile_row_by_row(scope, expr), decimal);
}

/* With decimal, the expression must be a numeric. */
BhjExpr *
bhj_expr_compile_as(BhjExprScope *scope, Expr *expr, bool decimal)
{
	/* Its value would be taken for a constant, and its calls skipped or moved. */
	Assert(!contain_volatile_functions((Node *) expr));
	return bhj_compile(scope, expr, decimal);
}

BhjExpr *
bhj_expr_compile(BhjExprScope *scope, Expr *expr)
{
	return bhj_expr_compile_as(scope, expr, false);
}

List *
bhj_expr_compile_list(BhjExprScope *scope, List *exprs)
{
	List *result = NIL;
	ListCell *cell;

	foreach(cell, exprs)
		result = lappend(result, bhj_expr_compile(scope, lfirst(cell)));
	return result;
}

bool
bhj_exprs_can_fail(List *exprs)
{
	ListCell *cell;

	foreach(cell, exprs)
	{
		if (((BhjExpr *) lfirst(cell))->can_fail)
			return true;
	}
	return false;
}

/*
 * Evaluates the arguments of a strict function and sets up its result, null where any of them is.
 * Returns the other rows, for which the caller must fill in the values.
 */
BhjSelection
bhj_eval_strict(BhjExpr *expr, BhjExpr **args, int nargs, const BhjBatch *batch,
				BhjSelection selection, BhjVector *vectors, BhjRow *rows, BhjVector *result)
{
	BhjSelection present;

	for (int i = 0; i < nargs; i++)
		vectors[i] = args[i]->eval(args[i], batch, selection);
	present = bhj_select_not_null(vectors, nargs, selection, rows);

	*result = (BhjVector){expr->space.values, NULL};
	if (present.count < selection.count)
	{
		BhjVector space = expr->space;

		bhj_foreach_row(row, selection)
		{
			space.values[row] = 0;
			space.nulls[row] = true;
		}
		bhj_foreach_row(row, present)
			space.nulls[row] = false;
		*result = space;
	}
	return present;
}

/* A null in any of the first nstrict results removes its row before the next is computed. */
void
bhj_exprs_eval(List *exprs, int nstrict, BhjBatch *batch, BhjVector *vectors)
{
	ListCell *cell;

	foreach(cell, exprs)
	{
		BhjExpr *expr = lfirst(cell);
		BhjVector *vector = &vectors[foreach_current_index(cell)];

		*vector =
			batch->selection.count > 0 ? expr->eval(expr, batch, batch->selection) : (BhjVector){0};
		if (foreach_current_index(cell) < nstrict)
		{
			batch->selection =
				bhj_select_not_null(vector, 1, batch->selection, batch->selection.rows);
			vector->nulls = NULL;
		}
	}
}

void
bhj_expr_filter(BhjExpr *expr, BhjBatch *batch)
{
	if (batch->selection.count == 0)
		return;
	if (expr->filter != NULL)
		expr->filter(expr, batch);
	else
		batch->selection = bhj_select_true(expr->eval(expr, batch, batch->selection),
										   batch->selection, batch->selection.rows);
}

/* Applies each filter in turn, and returns how many rows they removed. */
int
bhj_exprs_filter(List *exprs, BhjBatch *batch)
{
	int before = batch->selection.count;
	ListCell *cell;

	foreach(cell, exprs)
		bhj_expr_filter(lfirst(cell), batch);
	return before - batch->selection.count;
}
