/*
 * expr_leaf.c
 *	  The leaves of a compiled expression: columns, constants, and what core evaluates.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "batch/decimal.h"
#include "batch/expr_internal.h"

/* An expression without columns, which is evaluated when the first row needs it. */
typedef struct Constant
{
	BhjExpr expr;
	Const *literal;	  /* either this */
	ExprState *state; /* or this */
	BhjType type;
	MemoryContext memory;
	void *copy; /* of the value, if it needed one */
	uint64 execution;
	BhjVector vector;
} Constant;

typedef struct RowByRow
{
	BhjExpr expr;
	ExprState *state;
	BhjType type;
	int ncolumns;
	int *columns;
	BhjVector *vectors;
} RowByRow;

static BhjVector
eval_var(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	BhjColumn *column = batch->columns[expr->column];

	return expr->decimal ? bhj_column_decimals(column, batch) : bhj_column_vector(column, batch);
}

BhjExpr *
bhj_compile_var(BhjExprScope *scope, Var *var, bool decimal)
{
	BhjExpr *expr = bhj_expr_create(scope, sizeof(BhjExpr), eval_var, 0);

	expr->column = var->varattno - 1;
	expr->decimal = decimal;
	expr->cost = decimal ? BHJ_COST_BYTES : 0;
	return expr;
}

static Datum
evaluate_with_core(BhjExpr *expr, ExprState *state, bool *isnull)
{
	ExprContext *econtext = expr->scope->node->ps.ps_ExprContext;

	CHECK_FOR_INTERRUPTS();
	ResetExprContext(econtext);
	return ExecEvalExprSwitchContext(state, econtext, isnull);
}

static void
fill_constant(Constant *constant)
{
	BhjVector space = constant->expr.space;
	bool isnull = constant->literal != NULL && constant->literal->constisnull;
	Datum value = constant->literal != NULL ?
					  constant->literal->constvalue :
					  evaluate_with_core(&constant->expr, constant->state, &isnull);
	bool by_value = constant->type.by_value;

	if (constant->copy != NULL)
		pfree(constant->copy);

	if (isnull)
		value = 0;
	else if (constant->expr.decimal)
	{
		value = bhj_decimal_from_numeric(value, constant->memory);
		by_value = bhj_decimal_is_scaled(value);
	}
	else
		value = bhj_copy_value(value, constant->type, constant->memory);
	constant->copy = by_value ? NULL : DatumGetPointer(value);

	for (int row = 0; row < BHJ_BATCH_ROWS; row++)
		space.values[row] = value;
	constant->vector =
		(BhjVector){space.values, isnull ? memset(space.nulls, true, BHJ_BATCH_ROWS) : NULL};
}

static BhjVector
eval_constant(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Constant *constant = (Constant *) expr;

	if (constant->execution != expr->scope->execution &&
		(constant->execution == 0 || constant->literal == NULL))
	{
		fill_constant(constant);
		constant->execution = expr->scope->execution;
	}
	return constant->vector;
}

BhjExpr *
bhj_compile_constant(BhjExprScope *scope, Expr *expr, bool decimal)
{
	Constant *constant = bhj_expr_create(scope, sizeof(Constant), eval_constant, BHJ_COST_WORD);

	constant->expr.constant = true;
	constant->expr.decimal = decimal;
	constant->type = bhj_type(exprType((Node *) expr));
	constant->memory = CurrentMemoryContext;
	if (IsA(expr, Const))
		constant->literal = (Const *) expr;
	else
	{
		constant->state = ExecInitExpr(expr, &scope->node->ps);

		/* Reading any other parameter may run an InitPlan. */
		constant->expr.can_fail = !IsA(expr, Param) || ((Param *) expr)->paramkind != PARAM_EXTERN;
	}
	return &constant->expr;
}

static BhjVector
eval_row_by_row(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	RowByRow *self = (RowByRow *) expr;
	TupleTableSlot *slot = expr->scope->node->ss_ScanTupleSlot;
	BhjVector result = expr->space;
	bool any_null = false;

	for (int i = 0; i < self->ncolumns; i++)
		self->vectors[i] = bhj_batch_vector(batch, self->columns[i]);

	expr->scope->node->ps.ps_ExprContext->ecxt_scantuple = slot;
	ExecStoreAllNullTuple(slot);
	bhj_foreach_row(row, selection)
	{
		Datum value;

		for (int i = 0; i < self->ncolumns; i++)
		{
			slot->tts_values[self->columns[i]] = self->vectors[i].values[row];
			slot->tts_isnull[self->columns[i]] = bhj_is_null(self->vectors[i], row);
		}
		value = evaluate_with_core(expr, self->state, &result.nulls[row]);
		result.values[row] =
			result.nulls[row] ? 0 : bhj_copy_value(value, self->type, batch->memory);
		any_null |= result.nulls[row];
	}
	return (BhjVector){result.values, any_null ? result.nulls : NULL};
}

BhjExpr *
bhj_compile_row_by_row(BhjExprScope *scope, Expr *expr)
{
	RowByRow *self = bhj_expr_create(scope, sizeof(RowByRow), eval_row_by_row, BHJ_COST_ROW);
	Bitmapset *columns = bhj_columns_of((Node *) expr);
	int column = -1;

	self->expr.can_fail = true;
	self->state = ExecInitExpr(expr, &scope->node->ps);
	self->type = bhj_type(exprType((Node *) expr));
	self->columns = palloc(bms_num_members(columns) * sizeof(int));
	self->vectors = palloc(bms_num_members(columns) * sizeof(BhjVector));
	while ((column = bms_next_member(columns, column)) >= 0)
		self->columns[self->ncolumns++] = column;
	return &self->expr;
}
