/*
 * batch.h
 *	  Batches: a selection of rows over columns that are read only when needed.
 *
 * A batch's selection only ever shrinks.  So a column that was fetched for the selection of the
 * moment stays right for the rest of the batch's life, and rows that are gone cost nothing.
 */
#ifndef BHJ_BATCH_H
#define BHJ_BATCH_H

#include "compat.h"

#define BHJ_BATCH_ROWS 1024

/* A row's position in its batch, and so in each of the batch's vectors. */
typedef uint16 BhjRow;

typedef struct BhjSelection
{
	BhjRow *rows;
	int count;
} BhjSelection;

#define bhj_foreach_row(row, selection)                                                            \
	for (size_t row##_at = 0, row##_end = (selection).count, row = 0;                              \
		 row##_at < row##_end && (row = (selection).rows[row##_at], true); row##_at++)

/* Adds a row if keep is true, with no branch.  The selection being read may be the same one. */
static inline void
bhj_select_if(BhjSelection *selection, size_t row, bool keep)
{
	selection->rows[selection->count] = (BhjRow) row;
	selection->count += keep;
}

/*
 * Values by row; only the selected ones mean anything.  Pass-by-value data are always sign-extended
 * from their length, so that identical values are equal words.
 */
typedef struct BhjVector
{
	Datum *values;
	bool *nulls; /* NULL if no selected row is null */
} BhjVector;

/* How values of one type are held. */
typedef struct BhjType
{
	int16 length;
	bool by_value;
	char alignment;
} BhjType;

/*
 * The codes 0 .. size - 1 of one column of one table, or of one expression over it.  Under one id,
 * equal codes mean identical values.
 */
typedef struct BhjDictionary
{
	uint64 id;
	uint32 size; /* 0 if the column has no codes */
} BhjDictionary;

typedef struct BhjBatch BhjBatch;
typedef struct BhjColumn BhjColumn;

/* Each kind of column embeds this, and keeps what it has fetched until the batch's id changes. */
struct BhjColumn
{
	BhjVector (*fetch)(BhjColumn *column, const BhjBatch *batch);
	const uint32 *(*fetch_codes)(BhjColumn *column, const BhjBatch *batch);
	BhjDictionary dictionary;

	MemoryContext owner;
	BhjVector space; /* where fetch may put its result */
	uint32 *code_space;

	uint64 vector_batch;
	BhjVector vector;
	uint64 codes_batch;
	const uint32 *codes;
	uint64 decimals_batch;
	BhjVector decimals;
};

/* Valid until its producer is asked for the next.  The consumer may narrow the selection. */
struct BhjBatch
{
	uint64 id; /* the same for as long as rows keep their positions */
	BhjSelection selection;
	BhjColumn **columns;
	MemoryContext memory; /* for values that are computed from this batch */
	Size *kept;			  /* consumers add what they allocate elsewhere for its rows */
};

/* Starts one batch after another, with fewer rows in each when their values are large. */
typedef struct BhjBatchMaker
{
	BhjBatch batch;
	int size;	  /* how many rows the current batch may have */
	int max_size; /* 1 where looking ahead could raise an error */
	Size kept;
	BhjRow rows[BHJ_BATCH_ROWS];
} BhjBatchMaker;

/* The memory that the values computed or kept from one batch should stay within. */
#define BHJ_BATCH_MEMORY ((Size) 2 * 1024 * 1024)

extern uint64 bhj_next_id(void);
extern BhjType bhj_type(Oid type);
extern Datum bhj_copy_value(Datum value, BhjType type, MemoryContext memory);
extern void *bhj_resize(void *array, Size size, MemoryContext memory);

extern BhjVector bhj_vector_create(MemoryContext memory);
extern BhjSelection bhj_select_all(BhjRow *rows, int count);
extern BhjSelection bhj_select_not_null(const BhjVector *vectors, int nvectors,
										BhjSelection selection, BhjRow *rows);
extern BhjSelection bhj_select_true(BhjVector vector, BhjSelection selection, BhjRow *rows);

extern void *bhj_column_create(Size size, BhjVector (*fetch)(BhjColumn *, const BhjBatch *));
extern uint32 *bhj_column_code_space(BhjColumn *column);

extern void bhj_batch_maker_init(BhjBatchMaker *maker, BhjColumn **columns);
extern BhjBatch *bhj_batch_begin(BhjBatchMaker *maker);

static inline BhjVector
bhj_column_vector(BhjColumn *column, const BhjBatch *batch)
{
	if (column->vector_batch != batch->id)
	{
		if (unlikely(column->space.values == NULL))
			column->space = bhj_vector_create(column->owner);
		column->vector = column->fetch(column, batch);
		column->vector_batch = batch->id;
	}
	return column->vector;
}

static inline const uint32 *
bhj_column_codes(BhjColumn *column, const BhjBatch *batch)
{
	Assert(column->dictionary.size > 0);
	if (column->codes_batch != batch->id)
	{
		column->codes = column->fetch_codes(column, batch);
		column->codes_batch = batch->id;
	}
	return column->codes;
}

static inline BhjVector
bhj_batch_vector(const BhjBatch *batch, int column)
{
	return bhj_column_vector(batch->columns[column], batch);
}

static inline bool
bhj_is_null(BhjVector vector, size_t row)
{
	return vector.nulls != NULL && vector.nulls[row];
}

/* A value of the given length in bytes, as a vector holds it. */
static inline Datum
bhj_sign_extend(Datum value, int length)
{
	int unused_bits = (int) (sizeof(Datum) - length) * BITS_PER_BYTE;

	return (Datum) ((int64) (value << unused_bits) >> unused_bits);
}

/* The bytes that a value passed by reference takes as it is, TOASTed or not. */
static inline Size
bhj_value_size(const char *value, int length)
{
	if (length > 0)
		return length;
	return length == -1 ? VARSIZE_ANY(value) : strlen(value) + 1;
}

#endif
