/*
 * column.h
 *	  Packed columns, and lazy batch columns over them.
 */
#ifndef BHJ_COLUMN_H
#define BHJ_COLUMN_H

#include "batch/batch.h"

/* A column with more distinct values than this has no dictionary. */
#define BHJ_MAX_DICTIONARY PG_UINT16_MAX

/*
 * This process's view of a column.  Row r stands for the number base + codes[r].  That is the value
 * itself, or its address, or with offsets, the index of its place in the heap.
 */
typedef struct BhjPackedColumn
{
	const void *codes;
	int width; /* of a code: 1, 2, 4 or 8 bytes */
	uint64 base;
	const uint8 *nulls; /* a bit for each row, or NULL */
	const uint32 *offsets;
	const char *heap;
	BhjDictionary dictionary; /* whose last code means null */
} BhjPackedColumn;

/* Lazy columns: batch row r is row rows[r] of the source, or all nulls where missing[r]. */
typedef struct BhjGather
{
	const BhjPackedColumn *source;
	const uint32 *rows;
	const bool *missing;
	int ncolumns;
	BhjColumn **columns;
} BhjGather;

extern BhjVector bhj_column_read(const BhjPackedColumn *column, const uint32 *rows,
								 BhjSelection selection, BhjVector space);
extern BhjGather *bhj_gather_create(int ncolumns);
extern void bhj_gather_bind(BhjGather *gather, const BhjPackedColumn *source);

/* The narrowest code that holds 0 .. largest. */
static inline int
bhj_code_width(uint64 largest)
{
	return largest <= PG_UINT8_MAX	? 1 :
		   largest <= PG_UINT16_MAX ? 2 :
		   largest <= PG_UINT32_MAX ? 4 :
									  8;
}

static pg_attribute_always_inline uint64
bhj_get_code(const void *codes, int width, size_t row)
{
	return width == 1 ? ((const uint8 *) codes)[row] :
		   width == 2 ? ((const uint16 *) codes)[row] :
		   width == 4 ? ((const uint32 *) codes)[row] :
						((const uint64 *) codes)[row];
}

static pg_attribute_always_inline void
bhj_set_code(void *codes, int width, size_t row, uint64 code)
{
	if (width == 1)
		((uint8 *) codes)[row] = (uint8) code;
	else if (width == 2)
		((uint16 *) codes)[row] = (uint16) code;
	else if (width == 4)
		((uint32 *) codes)[row] = (uint32) code;
	else
		((uint64 *) codes)[row] = code;
}

/* The value in one row that is not null. */
static pg_attribute_always_inline Datum
bhj_column_value(const BhjPackedColumn *column, uint32 row)
{
	uint64 number = column->base + bhj_get_code(column->codes, column->width, row);

	return column->offsets ? PointerGetDatum(column->heap + column->offsets[number]) : number;
}

/* Calls an always-inline loop with a code's width as a constant first argument. */
#define BHJ_WITH_WIDTH(loop, width, ...)                                                           \
	((width) == 1 ? loop(1, __VA_ARGS__) :                                                         \
	 (width) == 2 ? loop(2, __VA_ARGS__) :                                                         \
	 (width) == 4 ? loop(4, __VA_ARGS__) :                                                         \
					loop(8, __VA_ARGS__))

static inline bool
bhj_get_bit(const uint8 *bits, size_t index)
{
	return (bits[index / BITS_PER_BYTE] >> (index % BITS_PER_BYTE)) & 1;
}

static inline void
bhj_or_bit(uint8 *bits, size_t index, bool value)
{
	bits[index / BITS_PER_BYTE] |= value << (index % BITS_PER_BYTE);
}

static inline Size
bhj_bitmap_size(Size nbits)
{
	return nbits / BITS_PER_BYTE + 1;
}

#endif
