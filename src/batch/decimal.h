/*
 * decimal.h
 *	  numeric values as scaled integers in one word.
 *
 * A decimal with its lowest bit set holds a display scale and a 58-bit count of units of that
 * scale, so 1.50 and 1.5 stay apart, as they do in a numeric.  Any other decimal points to an
 * ordinary, untoasted numeric.  That is the way out for NaN, infinity and long values.
 */
#ifndef BHJ_DECIMAL_H
#define BHJ_DECIMAL_H

#include "common/int.h"

#include "batch/batch.h"

#define BHJ_DECIMAL_MAX_SCALE 18
#define BHJ_DECIMAL_SHIFT 6

extern const int64 bhj_powers_of_ten[BHJ_DECIMAL_MAX_SCALE + 1];

extern Datum bhj_decimal_from_numeric(Datum numeric, MemoryContext memory);
extern Datum bhj_decimal_to_numeric(Datum decimal);
extern Datum bhj_decimal_copy(Datum decimal, MemoryContext memory);
extern int bhj_decimal_compare_numerics(Datum left, Datum right, MemoryContext scratch);
extern Datum bhj_decimal_stand_in(Datum decimal, const Datum *others, BhjSelection selection,
								  MemoryContext scratch);
extern BhjVector bhj_decimals_from_numerics(BhjVector numerics, BhjSelection selection,
											Datum *decimals, MemoryContext memory);
extern BhjVector bhj_column_decimals(BhjColumn *column, const BhjBatch *batch);

static inline bool
bhj_decimal_is_scaled(Datum decimal)
{
	return decimal & 1;
}

static inline int
bhj_decimal_scale(Datum decimal)
{
	return (int) (decimal % (1 << BHJ_DECIMAL_SHIFT)) >> 1;
}

static inline int64
bhj_decimal_units(Datum decimal)
{
	return (int64) decimal >> BHJ_DECIMAL_SHIFT;
}

/* Returns false if the value does not fit. */
static inline bool
bhj_decimal_make(int64 units, int scale, Datum *decimal)
{
	*decimal = (Datum) units << BHJ_DECIMAL_SHIFT | (Datum) scale << 1 | 1;
	return bhj_decimal_units(*decimal) == units && scale <= BHJ_DECIMAL_MAX_SCALE;
}

/* Brings two decimals to the larger of their scales.  Returns false if that cannot be done. */
static inline bool
bhj_decimal_align(Datum left, Datum right, int64 *left_units, int64 *right_units, int *scale)
{
	int left_scale = bhj_decimal_scale(left);
	int right_scale = bhj_decimal_scale(right);

	*scale = Max(left_scale, right_scale);
	return bhj_decimal_is_scaled(left & right) &&
		   !pg_mul_s64_overflow(bhj_decimal_units(left), bhj_powers_of_ten[*scale - left_scale],
								left_units) &&
		   !pg_mul_s64_overflow(bhj_decimal_units(right), bhj_powers_of_ten[*scale - right_scale],
								right_units);
}

/* Returns less than, equal to or more than 0.  May reset scratch. */
static inline int
bhj_decimal_compare(Datum left, Datum right, MemoryContext scratch)
{
	int64 left_units;
	int64 right_units;
	int scale;

	if (likely(bhj_decimal_align(left, right, &left_units, &right_units, &scale)))
		return (left_units > right_units) - (left_units < right_units);
	return bhj_decimal_compare_numerics(left, right, scratch);
}

#endif
