/*
 * expr_codes.c
 *	  Evaluates an expression over one dictionary column once for each code.
 *
 * A code is evaluated when a selected row first has it, never ahead of that: the expression might
 * fail for a value that no row brings this far.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "batch/decimal.h"
#include "batch/expr_internal.h"

/* What is known about a code.  As bits, so that those of a batch can be ORed. */
#define KNOWN_VALUE 0
#define KNOWN_NULL 1
#define UNKNOWN 2

typedef struct CodeCache
{
	BhjExpr expr;
	BhjExpr *inner;
	BhjType type;
	MemoryContext parent;
	MemoryContext memory;
	uint64 dictionary;
	uint64 execution;
	uint8 *states;
	Datum *results;
} CodeCache;

static void
forget_results(CodeCache *cache, BhjDictionary dictionary)
{
	if (cache->memory == NULL)
		cache->memory = AllocSetContextCreate(cache->parent, "bhj codes", ALLOCSET_DEFAULT_SIZES);
	MemoryContextReset(cache->memory);
	cache->states =
		memset(MemoryContextAlloc(cache->memory, dictionary.size), UNKNOWN, dictionary.size);
	cache->results = MemoryContextAlloc(cache->memory, dictionary.size * sizeof(Datum));
	cache->dictionary = dictionary.id;
	cache->execution = cache->expr.scope->execution;
}

static void
evaluate_new_codes(CodeCache *cache, const uint32 *codes, const BhjBatch *batch,
				   BhjSelection selection)
{
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection firsts = {rows, 0};
	BhjVector vector;

	bhj_foreach_row(row, selection)
	{
		bhj_select_if(&firsts, row, cache->states[codes[row]] == UNKNOWN);
		cache->states[codes[row]] &= ~UNKNOWN;
	}

	vector = cache->inner->eval(cache->inner, batch, firsts);
	bhj_foreach_row(row, firsts)
	{
		Datum *result = &cache->results[codes[row]];

		if (bhj_is_null(vector, row))
		{
			cache->states[codes[row]] = KNOWN_NULL;
			*result = 0;
		}
		else if (cache->expr.decimal)
			*result = bhj_decimal_copy(vector.values[row], cache->memory);
		else
			*result = bhj_copy_value(vector.values[row], cache->type, cache->memory);
	}
}

static BhjVector
eval_by_code(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	CodeCache *cache = (CodeCache *) expr;
	BhjColumn *column = batch->columns[expr->column];
	BhjVector result = expr->space;
	const uint32 *codes;
	const uint8 *states;
	const Datum *results;
	uint8 seen = 0;

	if (column->dictionary.size == 0)
		return cache->inner->eval(cache->inner, batch, selection);

	if (cache->dictionary != column->dictionary.id || cache->execution != expr->scope->execution ||
		MemoryContextMemAllocated(cache->memory, false) >
			get_hash_memory_limit() + BHJ_BATCH_MEMORY)
		forget_results(cache, column->dictionary);

	codes = bhj_column_codes(column, batch);
	states = cache->states;
	results = cache->results;
	bhj_foreach_row(row, selection)
		seen |= states[codes[row]];
	if (seen & UNKNOWN)
		evaluate_new_codes(cache, codes, batch, selection);

	bhj_foreach_row(row, selection)
		result.values[row] = results[codes[row]];
	if (seen == KNOWN_VALUE)
		return (BhjVector){result.values, NULL};
	bhj_foreach_row(row, selection)
		result.nulls[row] = states[codes[row]] == KNOWN_NULL;
	return result;
}

static void
filter_by_code(BhjExpr *expr, BhjBatch *batch)
{
	if (batch->columns[expr->column]->dictionary.size == 0)
		bhj_expr_filter(((CodeCache *) expr)->inner, batch);
	else
		batch->selection = bhj_select_true(eval_by_code(expr, batch, batch->selection),
										   batch->selection, batch->selection.rows);
}

BhjExpr *
bhj_once_for_each_code(BhjExpr *inner, int column, BhjType type)
{
	CodeCache *cache =
		bhj_expr_create(inner->scope, sizeof(CodeCache), eval_by_code, BHJ_COST_WORD);

	cache->inner = bhj_expr_adopt(&cache->expr, inner);
	cache->type = type;
	cache->parent = CurrentMemoryContext;
	cache->expr.filter = filter_by_code;
	cache->expr.decimal = inner->decimal;
	cache->expr.column = column;
	return &cache->expr;
}
