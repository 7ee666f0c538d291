/*
 * batch.c
 *	  Makes batches, columns, vectors and selections.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "batch/batch.h"

/*
 * Batches start with one row, which is all that a join with an empty build side reads, and grow by
 * this factor, so that large values are noticed in time.
 */
#define BATCH_GROWTH 4

/* A number that nothing else in this process has had, and never 0. */
uint64
bhj_next_id(void)
{
	static uint64 last_id = 0;

	return ++last_id;
}

BhjType
bhj_type(Oid type)
{
	BhjType result;

	get_typlenbyvalalign(type, &result.length, &result.by_value, &result.alignment);
	return result;
}

/* Turns a non-null value from core into one that a vector may hold. */
Datum
bhj_copy_value(Datum value, BhjType type, MemoryContext memory)
{
	const char *source = DatumGetPointer(value);
	Size size;

	if (type.by_value)
		return bhj_sign_extend(value, type.length);

	/* Expanded and indirect values point into memory that is not ours to keep. */
	if (type.length == -1 && VARATT_IS_EXTERNAL(source) && !VARATT_IS_EXTERNAL_ONDISK(source))
	{
		MemoryContext caller = MemoryContextSwitchTo(memory);
		struct varlena *flat = detoast_external_attr((struct varlena *) source);

		MemoryContextSwitchTo(caller);
		return PointerGetDatum(flat);
	}

	size = bhj_value_size(source, type.length);
	return PointerGetDatum(memcpy(MemoryContextAlloc(memory, size), source, size));
}

/* Like repalloc_huge, but an array that is NULL is allocated in the given context. */
void *
bhj_resize(void *array, Size size, MemoryContext memory)
{
	return array == NULL ? MemoryContextAllocHuge(memory, size) : repalloc_huge(array, size);
}

BhjVector
bhj_vector_create(MemoryContext memory)
{
	Datum *values = MemoryContextAlloc(memory, BHJ_BATCH_ROWS * (sizeof(Datum) + sizeof(bool)));

	return (BhjVector){values, (bool *) (values + BHJ_BATCH_ROWS)};
}

BhjSelection
bhj_select_all(BhjRow *rows, int count)
{
	static BhjRow all_rows[BHJ_BATCH_ROWS];

	if (unlikely(all_rows[1] == 0))
	{
		for (int row = 0; row < BHJ_BATCH_ROWS; row++)
			all_rows[row] = (BhjRow) row;
	}
	memcpy(rows, all_rows, count * sizeof(BhjRow));
	return (BhjSelection){rows, count};
}

/* The rows in which no vector is null.  They are put in rows only if any vector has nulls. */
BhjSelection
bhj_select_not_null(const BhjVector *vectors, int nvectors, BhjSelection selection, BhjRow *rows)
{
	for (int i = 0; i < nvectors; i++)
	{
		const bool *nulls = vectors[i].nulls;
		BhjSelection kept = {rows, 0};

		if (nulls == NULL)
			continue;
		bhj_foreach_row(row, selection)
			bhj_select_if(&kept, row, !nulls[row]);
		selection = kept;
	}
	return selection;
}

/* The rows in which a boolean is true, in rows. */
BhjSelection
bhj_select_true(BhjVector vector, BhjSelection selection, BhjRow *rows)
{
	BhjSelection present = bhj_select_not_null(&vector, 1, selection, rows);
	BhjSelection kept = {rows, 0};

	bhj_foreach_row(row, present)
		bhj_select_if(&kept, row, DatumGetBool(vector.values[row]));
	return kept;
}

/* Allocates a zeroed struct of the given size that starts with a BhjColumn. */
void *
bhj_column_create(Size size, BhjVector (*fetch)(BhjColumn *, const BhjBatch *))
{
	BhjColumn *column = palloc0(size);

	column->fetch = fetch;
	column->owner = CurrentMemoryContext;
	return column;
}

uint32 *
bhj_column_code_space(BhjColumn *column)
{
	if (column->code_space == NULL)
		column->code_space = MemoryContextAlloc(column->owner, BHJ_BATCH_ROWS * sizeof(uint32));
	return column->code_space;
}

void
bhj_batch_maker_init(BhjBatchMaker *maker, BhjColumn **columns)
{
	maker->batch.columns = columns;
	maker->batch.memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj batch", ALLOCSET_DEFAULT_SIZES);
	maker->batch.kept = &maker->kept;
	maker->kept = 0;
	maker->size = 0;
	maker->max_size = BHJ_BATCH_ROWS;
}

/* Ends the previous batch and returns an empty one, for up to maker->size rows. */
BhjBatch *
bhj_batch_begin(BhjBatchMaker *maker)
{
	BhjBatch *batch = &maker->batch;
	Size used = MemoryContextMemAllocated(batch->memory, false) + maker->kept;

	CHECK_FOR_INTERRUPTS();

	if (used > BHJ_BATCH_MEMORY)
		maker->size = (int) (maker->size * BHJ_BATCH_MEMORY / used);
	else if (used <= BHJ_BATCH_MEMORY / BATCH_GROWTH)
		maker->size *= BATCH_GROWTH;
	maker->size = Max(1, Min(maker->size, maker->max_size));

	MemoryContextReset(batch->memory);
	maker->kept = 0;
	batch->id = bhj_next_id();
	batch->selection = (BhjSelection){maker->rows, 0};
	return batch;
}
