/*
 * projection.c
 *	  Presents a batch through a target list.  An expression in it is one more lazy column.
 */
#include "postgres.h"

#include "batch/expr.h"

typedef struct ExprColumn
{
	BhjColumn column;
	BhjExpr *expr;
	BhjProjection *projection;
	uint64 input_dictionary;
} ExprColumn;

struct BhjProjection
{
	int ncolumns;
	int *sources; /* the input column, or -1 where the output is an ExprColumn */
	List *expr_columns;
	BhjColumn **input_columns;
	BhjBatch output;
};

/* The input batch, narrowed as the output has been since. */
static BhjBatch
input_batch(const ExprColumn *column, const BhjBatch *output)
{
	BhjBatch input = *output;

	input.columns = column->projection->input_columns;
	return input;
}

static BhjVector
fetch_expr(BhjColumn *column, const BhjBatch *batch)
{
	BhjExpr *expr = ((ExprColumn *) column)->expr;
	BhjBatch input = input_batch((ExprColumn *) column, batch);

	return input.selection.count > 0 ? expr->eval(expr, &input, input.selection) : column->space;
}

static const uint32 *
fetch_expr_codes(BhjColumn *column, const BhjBatch *batch)
{
	BhjBatch input = input_batch((ExprColumn *) column, batch);

	return bhj_column_codes(input.columns[((ExprColumn *) column)->expr->column], &input);
}

BhjProjection *
bhj_projection_create(BhjExprScope *scope, List *targetlist)
{
	BhjProjection *projection = palloc0(sizeof(BhjProjection));

	projection->ncolumns = list_length(targetlist);
	projection->sources = palloc(projection->ncolumns * sizeof(int));
	projection->output.columns = palloc(projection->ncolumns * sizeof(BhjColumn *));
	for (int i = 0; i < projection->ncolumns; i++)
	{
		Expr *expr = list_nth_node(TargetEntry, targetlist, i)->expr;
		ExprColumn *column;

		projection->sources[i] = bhj_plain_column(expr);
		if (projection->sources[i] >= 0)
			continue;

		column = bhj_column_create(sizeof(ExprColumn), fetch_expr);
		column->column.fetch_codes = fetch_expr_codes;
		column->expr = bhj_expr_compile(scope, expr);
		column->projection = projection;
		projection->output.columns[i] = &column->column;
		projection->expr_columns = lappend(projection->expr_columns, column);
	}
	return projection;
}

bool
bhj_projection_can_fail(const BhjProjection *projection)
{
	ListCell *cell;

	foreach(cell, projection->expr_columns)
	{
		if (((ExprColumn *) lfirst(cell))->expr->can_fail)
			return true;
	}
	return false;
}

/*
 * Rows with equal codes in the only input have equal results.  But the codes now stand for other
 * values, and an Append may bring the same ones from another branch, so they get an id of their
 * own.
 */
static void
derive_dictionary(ExprColumn *column, BhjDictionary input)
{
	if (input.id == column->input_dictionary)
		return;
	column->input_dictionary = input.id;
	column->column.dictionary = (BhjDictionary){input.size > 0 ? bhj_next_id() : 0, input.size};
}

/* The result shares the input's selection. */
BhjBatch *
bhj_project(BhjProjection *projection, const BhjBatch *input)
{
	BhjColumn **columns = projection->output.columns;

	for (int i = 0; i < projection->ncolumns; i++)
	{
		BhjExpr *expr;

		if (projection->sources[i] >= 0)
		{
			columns[i] = input->columns[projection->sources[i]];
			continue;
		}

		expr = ((ExprColumn *) columns[i])->expr;
		if (expr->column >= 0)
			derive_dictionary((ExprColumn *) columns[i], input->columns[expr->column]->dictionary);
	}
	projection->input_columns = input->columns;
	projection->output = *input;
	projection->output.columns = columns;
	return &projection->output;
}
