/*
 * probe.c
 *	  Looks a batch of keys up in a table.  This reads shared memory and takes no lock.
 */
#include "postgres.h"

#include "table/table.h"

/*
 * Numbers each combination of integer keys by its place among all that the table's ranges allow.
 * Returns the rows that are within those ranges.
 */
BhjSelection
bhj_key_positions(const BhjTableHeader *header, int nkeys, const BhjVector *keys,
				  BhjSelection selection, BhjRow *rows, uint32 *positions)
{
	for (int i = 0; i < nkeys; i++)
	{
		const Datum *values = keys[i].values;
		uint64 min = header->columns[i].min;
		uint64 size = header->columns[i].range + 1;
		BhjSelection inside = {rows, 0};

		if (i == 0)
		{
			bhj_foreach_row(row, selection)
			{
				uint64 offset = values[row] - min;

				positions[row] = (uint32) offset;
				bhj_select_if(&inside, row, offset < size);
			}
		}
		else
		{
			bhj_foreach_row(row, selection)
			{
				uint64 offset = values[row] - min;

				positions[row] = (uint32) (positions[row] * size + offset);
				bhj_select_if(&inside, row, offset < size);
			}
		}
		selection = inside;
	}
	return selection;
}

static BhjSelection
find_in_bitmap(BhjProbe *probe, const BhjVector *keys, BhjSelection selection, BhjRow *rows)
{
	const BhjTableHeader *header = probe->table->header;
	const BhjBitmapWord *bitmap = probe->table->bitmap;
	uint32 *positions = probe->numbers;
	BhjSelection found = {rows, 0};

	/* Most probes have one key, and take one pass. */
	if (probe->nkeys == 1)
	{
		const Datum *values = keys->values;
		uint64 min = header->columns[0].min;
		uint64 outside = header->npositions;

		bhj_foreach_row(row, selection)
		{
			uint32 position = (uint32) Min(values[row] - min, outside);

			positions[row] = position;
			bhj_select_if(&found, row, bhj_has_position(bitmap, position));
		}
		return found;
	}

	selection = bhj_key_positions(header, probe->nkeys, keys, selection, rows, positions);
	bhj_foreach_row(row, selection)
		bhj_select_if(&found, row, bhj_has_position(bitmap, positions[row]));
	return found;
}

static BhjVector
load_keys(void *arg, int key, const uint32 *numbers, BhjSelection selection, BhjVector space)
{
	const BhjTable *table = ((BhjProbe *) arg)->table;
	const uint32 *starts = table->starts;

	if (starts == NULL)
		space = bhj_column_read(&table->columns[key], numbers, selection, space);
	else
	{
		uint32 rows[BHJ_BATCH_ROWS] = {0};

		bhj_foreach_row(row, selection)
			rows[row] = starts[numbers[row]];
		space = bhj_column_read(&table->columns[key], rows, selection, space);
	}

	/* Comparing strings branches too much for its cache misses to overlap. */
	if (table->columns[key].heap != NULL)
	{
		bhj_foreach_row(row, selection)
			bhj_prefetch(DatumGetPointer(space.values[row]));
	}
	return space;
}

static BhjSelection
find_in_hash(BhjProbe *probe, const BhjVector *keys, BhjSelection selection, BhjRow *rows)
{
	BhjKeyStore store = {probe->nkeys, probe->keys, load_keys, NULL, probe};
	BhjSelection found = {rows, 0};

	bhj_slots_find(probe->table->slots, &store, keys, selection, probe->numbers);
	bhj_foreach_row(row, selection)
		bhj_select_if(&found, row, probe->numbers[row] != BHJ_NO_KEY);
	return found;
}

/* Returns, in rows, the selected rows whose key is in the table.  rows may be the selection's. */
BhjSelection
bhj_probe_find(BhjProbe *probe, const BhjVector *keys, BhjSelection selection, BhjRow *rows)
{
	const BhjTableHeader *header = probe->table->header;

	selection = bhj_select_not_null(keys, probe->nkeys, selection, rows);
	if (header->layout == BHJ_LAYOUT_ARRAY)
		return bhj_key_positions(header, probe->nkeys, keys, selection, rows, probe->numbers);
	if (header->layout == BHJ_LAYOUT_BITMAP)
		return find_in_bitmap(probe, keys, selection, rows);
	return find_in_hash(probe, keys, selection, rows);
}

/*
 * Sets probe->numbers to the key numbers of rows that were found.  It is a step of its own, to be
 * taken once, because a filter does not need it and later filters leave fewer rows.
 */
void
bhj_probe_number(BhjProbe *probe, BhjSelection found)
{
	const BhjBitmapWord *bitmap = probe->table->bitmap;
	uint32 *numbers = probe->numbers;

	if (bitmap == NULL)
		return;
	bhj_foreach_row(row, found)
		numbers[row] = bhj_bitmap_number(bitmap, numbers[row]);
}
