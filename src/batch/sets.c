/*
 * sets.c
 *	  Presents a batch once for each grouping set.
 *
 * After the input's own columns come the keys, which are null where the set lacks them, and then
 * the set's number.  Grouping by all of those gives the groups of every set.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "batch/sets.h"

typedef struct ConstantColumn
{
	BhjColumn column;
	Datum value;
	bool isnull;
} ConstantColumn;

struct BhjSets
{
	int ncolumns;
	int nkeys;
	const int *key_columns;
	List *members;
	ConstantColumn **absent_keys;
	ConstantColumn *number;
	BhjBatch output;
};

static BhjVector
fetch_constant(BhjColumn *column, const BhjBatch *batch)
{
	ConstantColumn constant = *(ConstantColumn *) column;

	bhj_foreach_row(row, batch->selection)
		constant.column.space.values[row] = constant.value;
	if (!constant.isnull)
		return (BhjVector){column->space.values, NULL};
	memset(column->space.nulls, true, BHJ_BATCH_ROWS);
	return column->space;
}

/* Any code will do for an absent key, since the set's number tells the groups apart. */
static const uint32 *
fetch_any_codes(BhjColumn *column, const BhjBatch *batch)
{
	static const uint32 zeros[BHJ_BATCH_ROWS];

	return zeros;
}

/* members has a Bitmapset of keys for each set. */
BhjSets *
bhj_sets_create(int ncolumns, int nkeys, const int *key_columns, List *members)
{
	BhjSets *sets = palloc(sizeof(BhjSets));

	*sets = (BhjSets){ncolumns, nkeys, key_columns, members};
	sets->absent_keys = palloc(nkeys * sizeof(ConstantColumn *));
	for (int i = 0; i < nkeys; i++)
	{
		sets->absent_keys[i] = bhj_column_create(sizeof(ConstantColumn), fetch_constant);
		sets->absent_keys[i]->column.fetch_codes = fetch_any_codes;
		sets->absent_keys[i]->isnull = true;
	}
	sets->number = bhj_column_create(sizeof(ConstantColumn), fetch_constant);
	sets->output.columns = palloc((ncolumns + nkeys + 1) * sizeof(BhjColumn *));
	return sets;
}

/* The result shares the input's selection, which must not be narrowed. */
const BhjBatch *
bhj_set_batch(BhjSets *sets, const BhjBatch *input, int set)
{
	const Bitmapset *members = list_nth(sets->members, set);
	BhjColumn **columns = sets->output.columns;

	CHECK_FOR_INTERRUPTS();
	memcpy(columns, input->columns, sets->ncolumns * sizeof(BhjColumn *));
	for (int i = 0; i < sets->nkeys; i++)
	{
		BhjColumn *key = input->columns[sets->key_columns[i]];
		BhjColumn *absent = &sets->absent_keys[i]->column;

		absent->dictionary = key->dictionary;
		columns[sets->ncolumns + i] = bms_is_member(i, members) ? key : absent;
	}

	/* The batch keeps its id, so that the input's columns are fetched once. */
	sets->number->value = set;
	sets->number->column.vector_batch = 0;
	columns[sets->ncolumns + sets->nkeys] = &sets->number->column;

	sets->output = *input;
	sets->output.columns = columns;
	return &sets->output;
}
