/*
 * expr.h
 *	  Evaluates expressions a batch at a time.
 *
 * Every non-volatile expression is accepted.  Common operators run as typed loops, other built-in
 * functions are called row by row on vectors, and the rest is left to core's ExprState.  Each part
 * of an expression sees only the rows that core would have shown it.
 */
#ifndef BHJ_EXPR_H
#define BHJ_EXPR_H

#include "nodes/execnodes.h"

#include "batch/batch.h"

/* What the expressions of one plan node share.  A Var's attribute n is column n - 1 of a batch. */
typedef struct BhjExprScope
{
	ScanState *node;  /* lends its scan slot and its expression context */
	bool sees_codes;  /* may a column have a dictionary? */
	uint64 execution; /* must change when parameters may have */
} BhjExprScope;

typedef struct BhjExpr BhjExpr;

struct BhjExpr
{
	/* The selection is not empty.  The result lasts until the next call or the batch's end. */
	BhjVector (*eval)(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection);

	/* Optional: narrows the batch to the rows for which a boolean is true. */
	void (*filter)(BhjExpr *expr, BhjBatch *batch);

	BhjExprScope *scope;
	BhjVector space;
	bool decimal;  /* the result is a numeric, held as a decimal */
	bool constant; /* the same for every row */
	bool can_fail; /* some input might raise an error, or be revealed by it */
	int cost;	   /* for each row, in comparisons of two integers */
	int column;	   /* the column whose codes determine the result, or -1 */
};

extern BhjExprScope *bhj_expr_scope(ScanState *node, bool sees_codes);
extern BhjExpr *bhj_expr_compile(BhjExprScope *scope, Expr *expr);
extern BhjExpr *bhj_expr_compile_as(BhjExprScope *scope, Expr *expr, bool decimal);
extern List *bhj_expr_compile_list(BhjExprScope *scope, List *exprs);
extern bool bhj_exprs_can_fail(List *exprs);
extern Bitmapset *bhj_columns_of(Node *node);
extern int bhj_plain_column(Expr *expr);
extern bool bhj_call_can_fail(Oid function, Oid collation, List *args);
extern void bhj_check_execute(Oid function, Oid user);

extern void bhj_exprs_eval(List *exprs, int nstrict, BhjBatch *batch, BhjVector *vectors);
extern void bhj_expr_filter(BhjExpr *expr, BhjBatch *batch);
extern int bhj_exprs_filter(List *exprs, BhjBatch *batch);

/* projection.c */

typedef struct BhjProjection BhjProjection;

extern BhjProjection *bhj_projection_create(BhjExprScope *scope, List *targetlist);
extern bool bhj_projection_can_fail(const BhjProjection *projection);
extern BhjBatch *bhj_project(BhjProjection *projection, const BhjBatch *input);

#endif
