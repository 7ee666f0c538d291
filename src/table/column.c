/*
 * column.c
 *	  Reads given rows of packed columns, as values or as dictionary codes.
 */
#include "postgres.h"

#include "table/column.h"

typedef struct GatherColumn
{
	BhjColumn column;
	const BhjGather *gather;
	int index;
} GatherColumn;

static pg_attribute_always_inline void
read_values(int width, BhjPackedColumn column, const uint32 *rows, BhjSelection selection,
			Datum *values)
{
	if (column.offsets == NULL)
	{
		bhj_foreach_row(row, selection)
			values[row] = column.base + bhj_get_code(column.codes, width, rows[row]);
		return;
	}
	bhj_foreach_row(row, selection)
		values[row] = PointerGetDatum(
			column.heap +
			column.offsets[column.base + bhj_get_code(column.codes, width, rows[row])]);
	if (column.dictionary.size == 0)
	{
		bhj_foreach_row(row, selection)
			bhj_prefetch(DatumGetPointer(values[row]));
	}
}

BhjVector
bhj_column_read(const BhjPackedColumn *column, const uint32 *rows, BhjSelection selection,
				BhjVector space)
{
	const uint8 *nulls = column->nulls;

	BHJ_WITH_WIDTH(read_values, column->width, *column, rows, selection, space.values);
	if (nulls == NULL)
		return (BhjVector){space.values, NULL};
	bhj_foreach_row(row, selection)
		space.nulls[row] = bhj_get_bit(nulls, rows[row]);
	return space;
}

static BhjVector
fetch_values(BhjColumn *column, const BhjBatch *batch)
{
	const BhjGather *gather = ((GatherColumn *) column)->gather;
	const bool *missing = gather->missing;
	BhjSelection selection = batch->selection;
	BhjVector space = column->space;
	BhjVector vector = bhj_column_read(&gather->source[((GatherColumn *) column)->index],
									   gather->rows, selection, space);

	if (missing == NULL)
		return vector;
	bhj_foreach_row(row, selection)
		space.nulls[row] = missing[row] | bhj_is_null(vector, row);
	return space;
}

static pg_attribute_always_inline void
read_codes(int width, const void *source, const uint32 *rows, BhjSelection selection, uint32 *codes)
{
	bhj_foreach_row(row, selection)
		codes[row] = (uint32) bhj_get_code(source, width, rows[row]);
}

static const uint32 *
fetch_codes(BhjColumn *column, const BhjBatch *batch)
{
	BhjGather gather = *((GatherColumn *) column)->gather;
	BhjPackedColumn source = gather.source[((GatherColumn *) column)->index];
	BhjSelection selection = batch->selection;
	uint32 null_code = source.dictionary.size - 1;
	uint32 *codes = bhj_column_code_space(column);

	BHJ_WITH_WIDTH(read_codes, source.width, source.codes, gather.rows, selection, codes);

	/* The null code is the largest, so this takes no branch. */
	if (source.nulls != NULL)
	{
		bhj_foreach_row(row, selection)
			codes[row] = Max(codes[row], null_code * bhj_get_bit(source.nulls, gather.rows[row]));
	}
	if (gather.missing != NULL)
	{
		bhj_foreach_row(row, selection)
			codes[row] = Max(codes[row], null_code * gather.missing[row]);
	}
	return codes;
}

BhjGather *
bhj_gather_create(int ncolumns)
{
	BhjGather *gather = palloc0(sizeof(BhjGather));

	gather->ncolumns = ncolumns;
	gather->columns = palloc(ncolumns * sizeof(BhjColumn *));
	for (int i = 0; i < ncolumns; i++)
	{
		GatherColumn *column = bhj_column_create(sizeof(GatherColumn), fetch_values);

		column->column.fetch_codes = fetch_codes;
		column->gather = gather;
		column->index = i;
		gather->columns[i] = &column->column;
	}
	return gather;
}

/* May be called between batches. */
void
bhj_gather_bind(BhjGather *gather, const BhjPackedColumn *source)
{
	gather->source = source;
	for (int i = 0; i < gather->ncolumns; i++)
		gather->columns[i]->dictionary = source[i].dictionary;
}
