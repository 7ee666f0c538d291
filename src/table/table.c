/*
 * table.c
 *	  Handles on tables.  A handle owns the bytes, and may be shared by plan nodes.
 */
#include "postgres.h"

#include "table/table.h"

static const void *
part(const BhjTableHeader *header, Size offset)
{
	return offset == 0 ? NULL : (const char *) header + offset;
}

static BhjPackedColumn
open_column(const BhjTableHeader *header, const BhjColumnHeader *column)
{
	BhjPackedColumn view = {
		.codes = part(header, column->codes),
		.width = bhj_code_width(column->range),
		.base = column->min,
		.nulls = part(header, column->nulls),
		.offsets = part(header, column->offsets),
		.heap = part(header, column->heap),
	};
	bool few_values = column->by_value && column->range < Min(header->nrows, BHJ_MAX_DICTIONARY);

	if (view.offsets == NULL)
		view.base += (uintptr_t) view.heap;

	/* Small integers are their own codes.  Unindexed rows are read too briefly to gain by codes. */
	if ((view.offsets != NULL || few_values) && header->layout != BHJ_LAYOUT_NONE)
		view.dictionary = (BhjDictionary){bhj_next_id(), (uint32) column->range + 2};
	return view;
}

/* Takes over a table in palloc'd memory. */
BhjTable *
bhj_table_open(void *bytes)
{
	const BhjTableHeader *header = bytes;
	BhjTable *table = palloc0(sizeof(BhjTable) + header->ncolumns * sizeof(BhjPackedColumn));

	table->header = header;
	table->references = 1;
	table->starts = part(header, header->starts);
	if (header->layout == BHJ_LAYOUT_BITMAP)
		table->bitmap = part(header, header->index);
	else if (header->layout == BHJ_LAYOUT_HASH)
		table->slots = bhj_slots((uint32 *) ((char *) bytes + header->index), header->nkeys);

	table->columns = (BhjPackedColumn *) (table + 1);
	for (int i = 0; i < header->ncolumns; i++)
		table->columns[i] = open_column(header, &header->columns[i]);
	return table;
}

/* Takes over a mapping of a table in shared memory. */
BhjTable *
bhj_table_open_segment(dsm_segment *segment)
{
	BhjTable *table = bhj_table_open(dsm_segment_address(segment));

	table->segment = segment;
	return table;
}

BhjTable *
bhj_table_retain(BhjTable *table)
{
	table->references++;
	return table;
}

void
bhj_table_release(BhjTable *table)
{
	if (table == NULL || --table->references > 0)
		return;
	if (table->segment != NULL)
		dsm_detach(table->segment);
	else
		pfree(unconstify(BhjTableHeader *, table->header));
	pfree(table);
}

const char *
bhj_layout_name(BhjLayout layout)
{
	static const char *const names[] = {
		[BHJ_LAYOUT_NONE] = "none",
		[BHJ_LAYOUT_ARRAY] = "direct array",
		[BHJ_LAYOUT_BITMAP] = "bitmap",
		[BHJ_LAYOUT_HASH] = "hash",
	};

	return names[layout];
}
