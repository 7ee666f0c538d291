/*
 * expr_internal.h
 *	  What the parts of the expression evaluator share.
 */
#ifndef BHJ_EXPR_INTERNAL_H
#define BHJ_EXPR_INTERNAL_H

#include "batch/expr.h"

/* Values of BhjExpr.cost. */
#define BHJ_COST_WORD 1
#define BHJ_COST_BYTES 4
#define BHJ_COST_CALL 16
#define BHJ_COST_ROW 64

typedef BhjVector (*BhjEval)(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection);

/*
 * The bhj_compile_ functions below may return NULL for a form that they have no loop for, and may
 * ignore the wish for decimals.
 */

/* expr.c */
extern BhjExpr *bhj_compile(BhjExprScope *scope, Expr *expr, bool decimal);
extern void *bhj_expr_create(BhjExprScope *scope, Size size, BhjEval eval, int cost);
extern BhjExpr *bhj_expr_adopt(BhjExpr *parent, BhjExpr *child);
extern BhjSelection bhj_eval_strict(BhjExpr *expr, BhjExpr **args, int nargs, const BhjBatch *batch,
									BhjSelection selection, BhjVector *vectors, BhjRow *rows,
									BhjVector *result);

static inline MemoryContext
bhj_row_memory(const BhjExpr *expr)
{
	return expr->scope->node->ps.ps_ExprContext->ecxt_per_tuple_memory;
}

/* expr_leaf.c */
extern BhjExpr *bhj_compile_var(BhjExprScope *scope, Var *var, bool decimal);
extern BhjExpr *bhj_compile_constant(BhjExprScope *scope, Expr *expr, bool decimal);
extern BhjExpr *bhj_compile_row_by_row(BhjExprScope *scope, Expr *expr);

/* expr_call.c */
extern BhjExpr *bhj_compile_call(BhjExprScope *scope, Expr *expr, Oid function, Oid collation,
								 List *args);

/* expr_compare.c */
extern bool bhj_has_comparison(Oid opno, Oid collation, bool *decimal);
extern BhjExpr *bhj_make_comparison(Oid opno, Oid collation, BhjExpr *left, BhjExpr *right);

/* expr_set.c */
extern BhjExpr *bhj_compile_word_set(BhjExprScope *scope, ScalarArrayOpExpr *expr);

/* expr_like.c */
extern BhjExpr *bhj_compile_like(BhjExprScope *scope, OpExpr *op);

/* expr_logic.c */
extern BhjExpr *bhj_compile_bool(BhjExprScope *scope, BoolExpr *expr);
extern BhjExpr *bhj_compile_in_list(BhjExprScope *scope, ScalarArrayOpExpr *expr);
extern BhjExpr *bhj_compile_null_test(BhjExprScope *scope, NullTest *expr);
extern BhjExpr *bhj_compile_boolean_test(BhjExprScope *scope, BooleanTest *expr);
extern BhjExpr *bhj_compile_case(BhjExprScope *scope, CaseExpr *expr, bool decimal);
extern BhjExpr *bhj_compile_coalesce(BhjExprScope *scope, CoalesceExpr *expr, bool decimal);

/* expr_codes.c */
extern BhjExpr *bhj_once_for_each_code(BhjExpr *inner, int column, BhjType type);

#endif
