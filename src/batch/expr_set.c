/*
 * expr_set.c
 *	  IN lists and arrays of integer-like values, searched as sorted words.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

#include "batch/expr_internal.h"
#include "batch/key.h"

/* value = ANY (array) or value <> ALL (array) */
typedef struct WordSet
{
	BhjExpr expr;
	BhjExpr *value;
	BhjExpr *array;
	bool any;
	uint64 execution;
	Datum *words; /* sorted */
	int nwords;
	bool has_null;
} WordSet;

static int
compare_words(const void *left, const void *right)
{
	return (*(const Datum *) left > *(const Datum *) right) -
		   (*(const Datum *) left < *(const Datum *) right);
}

static void
load_words(WordSet *self, Datum array_value)
{
	MemoryContext caller = MemoryContextSwitchTo(bhj_row_memory(&self->expr));
	ArrayType *array = DatumGetArrayTypeP(array_value);
	BhjType type = bhj_type(ARR_ELEMTYPE(array));
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(array, ARR_ELEMTYPE(array), type.length, type.by_value, type.alignment,
					  &elements, &nulls, &count);
	MemoryContextSwitchTo(caller);

	self->words = repalloc(self->words, count * sizeof(Datum));
	self->nwords = 0;
	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			self->words[self->nwords++] = bhj_copy_value(elements[i], type, NULL);
	}
	self->has_null = self->nwords < count;
	qsort(self->words, self->nwords, sizeof(Datum), compare_words);
}

/* A binary search with no branch that depends on the data. */
static inline bool
contains_word(const Datum *words, int count, Datum word)
{
	for (; count > 1; count -= count / 2)
		words += words[count / 2] <= word ? count / 2 : 0;
	return count > 0 && *words == word;
}

static BhjVector
eval_word_set(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	WordSet *self = (WordSet *) expr;
	BhjVector values = self->value->eval(self->value, batch, selection);
	BhjVector array = self->array->eval(self->array, batch, selection);
	BhjVector result = expr->space;

	if (array.nulls != NULL)
		return array;
	if (self->execution != expr->scope->execution)
	{
		load_words(self, array.values[0]);
		self->execution = expr->scope->execution;
	}

	/* Against an empty array, even a null has an answer. */
	if (self->nwords == 0 && !self->has_null)
		values.nulls = NULL;

	bhj_foreach_row(row, selection)
	{
		bool found = contains_word(self->words, self->nwords, values.values[row]);

		result.values[row] = found == self->any;
		result.nulls[row] = bhj_is_null(values, row) | (self->has_null & !found);
	}
	return (BhjVector){result.values, values.nulls != NULL || self->has_null ? result.nulls : NULL};
}

BhjExpr *
bhj_compile_word_set(BhjExprScope *scope, ScalarArrayOpExpr *expr)
{
	Oid equality = expr->useOr ? expr->opno : get_negator(expr->opno);
	Node *array = lsecond(expr->args);
	WordSet *self;

	if (!OidIsValid(equality) || expr->opno >= FirstGenbkiObjectId ||
		bhj_key_kind(equality, expr->inputcollid) != BHJ_KEY_WORD ||
		!bms_is_empty(bhj_columns_of(array)) || contain_subplans(array))
		return NULL;

	bhj_check_execute(get_opcode(expr->opno), GetUserId());
	self = bhj_expr_create(scope, sizeof(WordSet), eval_word_set, BHJ_COST_BYTES);
	self->value = bhj_expr_adopt(&self->expr, bhj_compile(scope, linitial(expr->args), false));
	self->array = bhj_expr_adopt(&self->expr, bhj_compile(scope, (Expr *) array, false));
	self->any = expr->useOr;
	self->words = palloc(0);
	return &self->expr;
}
