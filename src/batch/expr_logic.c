/*
 * expr_logic.c
 *	  AND, OR, NOT, short IN lists, null and truth tests, CASE and COALESCE.
 *
 * Each argument is evaluated only for the rows that those before it left undecided.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/array.h"

#include "batch/expr_internal.h"

/* Core hashes a longer IN list, which beats that many passes. */
#define MAX_IN_LIST 16

/* Stands for a value that its parent has computed, to be compared several times. */
typedef struct Subject
{
	BhjExpr expr;
	BhjExpr *source;
	BhjVector vector;
} Subject;

typedef struct Junction
{
	BhjExpr expr;
	Subject *subject; /* of an IN list */
	List *args;
	bool deciding; /* the value that settles the result: true for OR */
} Junction;

/* Maps null, false and true to a result. */
typedef struct Test
{
	BhjExpr expr;
	BhjExpr *arg;
	bool keeps_null;
	bool if_null;
	bool if_false;
	bool if_true;
} Test;

/* CASE, or with no conditions COALESCE.  The last result is taken by all remaining rows. */
typedef struct Choice
{
	BhjExpr expr;
	Subject *subject; /* of CASE x WHEN ... */
	List *conditions;
	List *results;
} Choice;

static BhjVector
eval_subject(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	return ((Subject *) expr)->vector;
}

static Subject *
compile_subject(BhjExpr *parent, Expr *source, bool decimal)
{
	Subject *subject = bhj_expr_create(parent->scope, sizeof(Subject), eval_subject, 0);

	subject->source = bhj_expr_adopt(parent, bhj_compile(parent->scope, source, decimal));
	subject->expr.decimal = decimal;
	return subject;
}

static void
load_subject(Subject *subject, const BhjBatch *batch, BhjSelection selection)
{
	if (subject != NULL)
		subject->vector = subject->source->eval(subject->source, batch, selection);
}

static BhjVector
eval_junction(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Junction *self = (Junction *) expr;
	BhjVector result = expr->space;
	bool deciding = self->deciding;
	bool any_null = false;
	BhjRow rows[BHJ_BATCH_ROWS];
	ListCell *cell;

	load_subject(self->subject, batch, selection);
	bhj_foreach_row(row, selection)
		result.nulls[row] = false;

	foreach(cell, self->args)
	{
		BhjExpr *arg = lfirst(cell);
		BhjVector vector = arg->eval(arg, batch, selection);
		BhjSelection undecided = {rows, 0};

		any_null |= vector.nulls != NULL;
		bhj_foreach_row(row, selection)
		{
			bool isnull = bhj_is_null(vector, row);
			bool decided = !isnull & (DatumGetBool(vector.values[row]) == deciding);

			result.values[row] = decided == deciding;
			result.nulls[row] = (result.nulls[row] | isnull) & !decided;
			bhj_select_if(&undecided, row, !decided);
		}
		selection = undecided;
		if (selection.count == 0)
			break;
	}
	return (BhjVector){result.values, any_null ? result.nulls : NULL};
}

static Junction *
make_junction(BhjExprScope *scope, bool is_or)
{
	Junction *self = bhj_expr_create(scope, sizeof(Junction), eval_junction, BHJ_COST_WORD);

	self->deciding = is_or;
	return self;
}

static BhjVector
eval_test(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Test test = *(Test *) expr;
	BhjVector vector = test.arg->eval(test.arg, batch, selection);
	Datum *results = expr->space.values;
	const bool outcomes[4] = {test.if_false, test.if_true, test.if_null, test.if_null};

	bhj_foreach_row(row, selection)
		results[row] = outcomes[bhj_is_null(vector, row) * 2 + (vector.values[row] != 0)];
	return (BhjVector){results, test.keeps_null ? vector.nulls : NULL};
}

static Test *
make_test(BhjExprScope *scope, Expr *arg, bool if_null, bool if_false, bool if_true)
{
	Test *self = bhj_expr_create(scope, sizeof(Test), eval_test, BHJ_COST_WORD);

	self->arg = bhj_expr_adopt(&self->expr, bhj_compile(scope, arg, false));
	self->if_null = if_null;
	self->if_false = if_false;
	self->if_true = if_true;
	return self;
}

BhjExpr *
bhj_compile_bool(BhjExprScope *scope, BoolExpr *expr)
{
	Junction *self;
	ListCell *cell;

	if (expr->boolop == NOT_EXPR)
	{
		Test *negation = make_test(scope, linitial(expr->args), false, true, false);

		negation->keeps_null = true;
		return &negation->expr;
	}

	self = make_junction(scope, expr->boolop == OR_EXPR);
	foreach(cell, expr->args)
		self->args = lappend(self->args,
							 bhj_expr_adopt(&self->expr, bhj_compile(scope, lfirst(cell), false)));
	return &self->expr;
}

/* The elements of a short constant array, or NIL. */
static List *
constant_elements(Const *constant)
{
	ArrayType *array;
	BhjType type;
	Datum *values;
	bool *nulls;
	int count;
	List *elements = NIL;

	if (!IsA(constant, Const) || constant->constisnull)
		return NIL;
	array = DatumGetArrayTypeP(constant->constvalue);
	if (ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)) > MAX_IN_LIST)
		return NIL;

	type = bhj_type(ARR_ELEMTYPE(array));
	deconstruct_array(array, ARR_ELEMTYPE(array), type.length, type.by_value, type.alignment,
					  &values, &nulls, &count);
	for (int i = 0; i < count; i++)
		elements = lappend(elements, makeConst(ARR_ELEMTYPE(array), -1, constant->constcollid,
											   type.length, values[i], nulls[i], type.by_value));
	return elements;
}

BhjExpr *
bhj_compile_in_list(BhjExprScope *scope, ScalarArrayOpExpr *expr)
{
	List *elements = constant_elements(lsecond(expr->args));
	Junction *self;
	bool decimal;
	ListCell *cell;

	if (elements == NIL || !bhj_has_comparison(expr->opno, expr->inputcollid, &decimal))
		return NULL;

	self = make_junction(scope, expr->useOr);
	self->subject = compile_subject(&self->expr, linitial(expr->args), decimal);
	foreach(cell, elements)
	{
		BhjExpr *test = bhj_make_comparison(expr->opno, expr->inputcollid, &self->subject->expr,
											bhj_compile(scope, lfirst(cell), decimal));

		self->args = lappend(self->args, bhj_expr_adopt(&self->expr, test));
	}
	return &self->expr;
}

BhjExpr *
bhj_compile_null_test(BhjExprScope *scope, NullTest *expr)
{
	bool is_null = expr->nulltesttype == IS_NULL;

	return expr->argisrow ? NULL : &make_test(scope, expr->arg, is_null, !is_null, !is_null)->expr;
}

BhjExpr *
bhj_compile_boolean_test(BhjExprScope *scope, BooleanTest *expr)
{
	BoolTestType type = expr->booltesttype;
	bool negated = type == IS_NOT_TRUE || type == IS_NOT_FALSE || type == IS_NOT_UNKNOWN;

	return &make_test(scope, expr->arg, (type == IS_UNKNOWN || type == IS_NOT_UNKNOWN) != negated,
					  (type == IS_FALSE || type == IS_NOT_FALSE) != negated,
					  (type == IS_TRUE || type == IS_NOT_TRUE) != negated)
				->expr;
}

/* Evaluates one branch into the result.  Returns whether it may have put a null there. */
static bool
take_branch(BhjExpr *branch, const BhjBatch *batch, BhjSelection selection, BhjVector result)
{
	BhjVector vector;

	if (selection.count == 0)
		return false;
	vector = branch->eval(branch, batch, selection);
	bhj_foreach_row(row, selection)
	{
		result.values[row] = vector.values[row];
		result.nulls[row] = bhj_is_null(vector, row);
	}
	return vector.nulls != NULL;
}

static BhjVector
eval_choice(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Choice *self = (Choice *) expr;
	BhjVector result = expr->space;
	BhjRow taken_rows[BHJ_BATCH_ROWS];
	BhjRow remaining_rows[BHJ_BATCH_ROWS];
	bool any_null = false;

	load_subject(self->subject, batch, selection);
	for (int i = 0; i < list_length(self->results) - 1 && selection.count > 0; i++)
	{
		BhjSelection remaining = {remaining_rows, 0};

		if (self->conditions == NIL)
		{
			take_branch(list_nth(self->results, i), batch, selection, result);
			bhj_foreach_row(row, selection)
				bhj_select_if(&remaining, row, result.nulls[row]);
		}
		else
		{
			BhjExpr *condition = list_nth(self->conditions, i);
			BhjVector vector = condition->eval(condition, batch, selection);
			BhjSelection taken = {taken_rows, 0};

			bhj_foreach_row(row, selection)
			{
				bool holds = !bhj_is_null(vector, row) & DatumGetBool(vector.values[row]);

				bhj_select_if(&taken, row, holds);
				bhj_select_if(&remaining, row, !holds);
			}
			any_null |= take_branch(list_nth(self->results, i), batch, taken, result);
		}
		selection = remaining;
	}
	any_null |= take_branch(llast(self->results), batch, selection, result);
	return (BhjVector){result.values, any_null ? result.nulls : NULL};
}

static Choice *
make_choice(BhjExprScope *scope, bool decimal)
{
	Choice *self = bhj_expr_create(scope, sizeof(Choice), eval_choice, BHJ_COST_WORD);

	self->expr.decimal = decimal;
	return self;
}

static void
add_result(Choice *self, Expr *result)
{
	BhjExpr *branch = bhj_compile(self->expr.scope, result, self->expr.decimal);

	self->results = lappend(self->results, bhj_expr_adopt(&self->expr, branch));
}

/* Is each WHEN of CASE x a typed comparison with x as it is? */
static bool
compares_subject(CaseExpr *expr, bool *decimal)
{
	ListCell *cell;

	foreach(cell, expr->args)
	{
		OpExpr *op = (OpExpr *) lfirst_node(CaseWhen, cell)->expr;
		Expr *left;

		if (!IsA(op, OpExpr) || !bhj_has_comparison(op->opno, op->inputcollid, decimal))
			return false;
		left = linitial(op->args);
		if (IsA(left, RelabelType))
			left = ((RelabelType *) left)->arg;
		if (!IsA(left, CaseTestExpr))
			return false;
	}
	return true;
}

BhjExpr *
bhj_compile_case(BhjExprScope *scope, CaseExpr *expr, bool decimal)
{
	bool decimal_subject = false;
	Choice *self;
	ListCell *cell;

	if (expr->arg != NULL && !compares_subject(expr, &decimal_subject))
		return NULL;

	self = make_choice(scope, decimal);
	if (expr->arg != NULL)
		self->subject = compile_subject(&self->expr, expr->arg, decimal_subject);
	foreach(cell, expr->args)
	{
		CaseWhen *when = lfirst_node(CaseWhen, cell);
		OpExpr *op = (OpExpr *) when->expr;
		BhjExpr *condition =
			self->subject == NULL ?
				bhj_compile(scope, when->expr, false) :
				bhj_make_comparison(op->opno, op->inputcollid, &self->subject->expr,
									bhj_compile(scope, lsecond(op->args), decimal_subject));

		self->conditions = lappend(self->conditions, bhj_expr_adopt(&self->expr, condition));
		add_result(self, when->result);
	}
	add_result(self, expr->defresult);
	return &self->expr;
}

BhjExpr *
bhj_compile_coalesce(BhjExprScope *scope, CoalesceExpr *expr, bool decimal)
{
	Choice *self = make_choice(scope, decimal);
	ListCell *cell;

	foreach(cell, expr->args)
		add_result(self, lfirst(cell));
	return &self->expr;
}
