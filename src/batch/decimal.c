/*
 * decimal.c
 *	  Converts between numeric and decimal.
 */
#include "postgres.h"

#include "fmgr.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/numeric.h"

#include "batch/decimal.h"

/*
 * The short form of a stored numeric: one header word, then digits in base 10000 without leading
 * or trailing zeros.  Core keeps this private to numeric.c, but it is an on-disk format and cannot
 * change.  Everything in the long form is far too large for us.
 */
#define FORM_MASK 0xC000
#define FORM_SHORT 0x8000
#define NEGATIVE 0x2000
#define SCALE_MASK 0x1F80
#define SCALE_SHIFT 7
#define WEIGHT_SIGN 0x0040
#define WEIGHT_MASK 0x003F
#define DIGIT_BASE 10000
#define DIGIT_WIDTH 4

/* With 4 digits there is no overflow; with one more there may be. */
#define MAX_DIGITS 5

const int64 bhj_powers_of_ten[BHJ_DECIMAL_MAX_SCALE + 1] = {
	INT64CONST(1),
	INT64CONST(10),
	INT64CONST(100),
	INT64CONST(1000),
	INT64CONST(10000),
	INT64CONST(100000),
	INT64CONST(1000000),
	INT64CONST(10000000),
	INT64CONST(100000000),
	INT64CONST(1000000000),
	INT64CONST(10000000000),
	INT64CONST(100000000000),
	INT64CONST(1000000000000),
	INT64CONST(10000000000000),
	INT64CONST(100000000000000),
	INT64CONST(1000000000000000),
	INT64CONST(10000000000000000),
	INT64CONST(100000000000000000),
	INT64CONST(1000000000000000000),
};

/* A value with a short varlena header is not aligned. */
static inline uint16
read_word(const char *words, int index)
{
	uint16 word;

	memcpy(&word, words + index * sizeof(word), sizeof(word));
	return word;
}

static pg_attribute_always_inline bool
decode(const char *words, Size size, Datum *decimal)
{
	uint16 header = read_word(words, 0);
	int ndigits = (int) (size / sizeof(uint16)) - 1;
	int scale = (header & SCALE_MASK) >> SCALE_SHIFT;
	int weight = (header & WEIGHT_MASK) - (header & WEIGHT_SIGN);

	/* The last digit is a multiple of 10^shift units.  Below 0, it ends in that many zeros. */
	int shift = scale + (weight + 1 - ndigits) * DIGIT_WIDTH;
	int64 units = 0;

	if (unlikely((header & FORM_MASK) != FORM_SHORT || ndigits > MAX_DIGITS ||
				 shift <= -DIGIT_WIDTH || shift > BHJ_DECIMAL_MAX_SCALE - DIGIT_WIDTH))
		return false;

	if (ndigits > 0)
	{
		/* Multiplying by these and shifting divides a digit by 1000, 100, 10 and 1. */
		static const uint64 reciprocals[DIGIT_WIDTH] = {4294968, 42949673, 429496730,
														UINT64CONST(4294967296)};
		int dropped = Max(-shift, 0);
		int64 last = (int64) ((read_word(words, ndigits) * reciprocals[3 - dropped]) >> 32);

		for (int i = 1; i < ndigits; i++)
			units = units * DIGIT_BASE + read_word(words, i);
		if (unlikely(pg_mul_s64_overflow(units, bhj_powers_of_ten[DIGIT_WIDTH + shift], &units) ||
					 pg_add_s64_overflow(units, last * bhj_powers_of_ten[shift + dropped], &units)))
			return false;
	}
	return bhj_decimal_make(header & NEGATIVE ? -units : units, scale, decimal);
}

/* The result does not depend on the argument's memory. */
Datum
bhj_decimal_from_numeric(Datum numeric, MemoryContext memory)
{
	const char *value = DatumGetPointer(numeric);
	MemoryContext caller;
	Datum decimal;

	if (!VARATT_IS_EXTERNAL(value) && !VARATT_IS_COMPRESSED(value) &&
		decode(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value), &decimal))
		return decimal;

	caller = MemoryContextSwitchTo(memory);
	decimal = PointerGetDatum(PG_DETOAST_DATUM_COPY(numeric));
	MemoryContextSwitchTo(caller);
	return decimal;
}

/* The result is in the current memory context, or is what the decimal points to. */
Datum
bhj_decimal_to_numeric(Datum decimal)
{
	if (!bhj_decimal_is_scaled(decimal))
		return decimal;
	return NumericGetDatum(
		int64_div_fast_to_numeric(bhj_decimal_units(decimal), bhj_decimal_scale(decimal)));
}

Datum
bhj_decimal_copy(Datum decimal, MemoryContext memory)
{
	return bhj_decimal_is_scaled(decimal) ? decimal : bhj_decimal_from_numeric(decimal, memory);
}

int
bhj_decimal_compare_numerics(Datum left, Datum right, MemoryContext scratch)
{
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Datum order = DirectFunctionCall2(numeric_cmp, bhj_decimal_to_numeric(left),
									  bhj_decimal_to_numeric(right));

	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);
	return DatumGetInt32(order);
}

/*
 * Returns a decimal with few places that compares with the selected others as this one does, or
 * else this one.  Resets scratch.
 */
Datum
bhj_decimal_stand_in(Datum decimal, const Datum *others, BhjSelection selection,
					 MemoryContext scratch)
{
	MemoryContext caller;
	int scale = 0;
	Datum numeric;
	Datum cut;
	int32 rest;

	bhj_foreach_row(row, selection)
	{
		if (!bhj_decimal_is_scaled(others[row]))
			return decimal;
		scale = Max(scale, bhj_decimal_scale(others[row]));
	}

	caller = MemoryContextSwitchTo(scratch);
	numeric = bhj_decimal_to_numeric(decimal);
	cut = DirectFunctionCall2(numeric_trunc, numeric, Int32GetDatum(scale));
	rest = DatumGetInt32(DirectFunctionCall2(numeric_cmp, numeric, cut));
	cut = bhj_decimal_from_numeric(cut, scratch);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(scratch);

	/* One more place stands for all that were cut off. */
	if (bhj_decimal_is_scaled(cut) &&
		bhj_decimal_make(bhj_decimal_units(cut) * 10 + (rest > 0) - (rest < 0), scale + 1, &cut))
		return cut;
	return decimal;
}

BhjVector
bhj_decimals_from_numerics(BhjVector numerics, BhjSelection selection, Datum *decimals,
						   MemoryContext memory)
{
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection present = bhj_select_not_null(&numerics, 1, selection, rows);

	bhj_foreach_row(row, present)
	{
		const char *value = DatumGetPointer(numerics.values[row]);

		if (unlikely(!VARATT_IS_SHORT(value) || VARATT_IS_EXTERNAL(value) ||
					 !decode(VARDATA_SHORT(value), VARSIZE_SHORT(value) - VARHDRSZ_SHORT,
							 &decimals[row])))
			decimals[row] = bhj_decimal_from_numeric(numerics.values[row], memory);
	}
	return (BhjVector){decimals, numerics.nulls};
}

/* A numeric column as decimals, decoded once however many expressions read it. */
BhjVector
bhj_column_decimals(BhjColumn *column, const BhjBatch *batch)
{
	if (column->decimals_batch != batch->id)
	{
		if (column->decimals.values == NULL)
			column->decimals = bhj_vector_create(column->owner);
		column->decimals =
			bhj_decimals_from_numerics(bhj_column_vector(column, batch), batch->selection,
									   column->decimals.values, batch->memory);
		column->decimals_batch = batch->id;
	}
	return column->decimals;
}
