/*
 * build.c
 *	  Turns collected rows into a table.
 *
 * The index is chosen from the keys that were collected.  It is worked out in private memory first,
 * because the table's exact size must be known before shared memory is asked for.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "runtime/segment.h"
#include "table/table.h"

/*
 * A bitmap is used where it is smaller than a hash index.  It is so much faster that it is also
 * used where it is not, the more readily the smaller it is.
 */
#define HASH_BYTES_PER_ROW 12
#define MEDIUM_BITMAP_BYTES (2048.0 * 1024)
#define MEDIUM_BITMAP_BYTES_PER_ROW 32
#define SMALL_BITMAP_BYTES (256.0 * 1024)
#define SMALL_BITMAP_BYTES_PER_ROW 2048

struct BhjTableDraft
{
	BhjRows *rows;
	BhjTableHeader *header;
	BhjPackedColumn *columns;
	BhjBitmapWord *bitmap;
	BhjKeyMap map;
	uint32 *first_rows; /* by key number, while the map is made */
	uint32 first_rows_capacity;
	uint32 *places; /* by row: its key number, later its row in the table; NULL for no change */
	uint32 *starts;
};

/* Steps through the collected keys a batch at a time. */
typedef struct KeyReader
{
	uint32 first;
	BhjSelection selection;
	BhjVector *spaces;
	BhjVector *vectors;
	BhjRow rows[BHJ_BATCH_ROWS];
} KeyReader;

bool
bhj_suits_bitmap(double npositions, double nrows, Size limit)
{
	double bytes = npositions / 32 * sizeof(BhjBitmapWord);
	double cheap = Max(Min(SMALL_BITMAP_BYTES, nrows * SMALL_BITMAP_BYTES_PER_ROW),
					   Min(MEDIUM_BITMAP_BYTES, nrows * MEDIUM_BITMAP_BYTES_PER_ROW));

	return npositions < PG_INT32_MAX &&
		   bytes <= Max(nrows * HASH_BYTES_PER_ROW, Min(cheap, (double) limit / 4));
}

static void *
allocate(Size count, Size size)
{
	return palloc_extended(count * size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
}

static KeyReader *
start_reading_keys(int nkeys)
{
	KeyReader *reader = palloc0(sizeof(KeyReader));

	reader->spaces = palloc(nkeys * sizeof(BhjVector));
	reader->vectors = palloc(nkeys * sizeof(BhjVector));
	for (int i = 0; i < nkeys; i++)
		reader->spaces[i] = bhj_vector_create(CurrentMemoryContext);
	return reader;
}

/* At the end, returns false and is ready to start again. */
static bool
read_keys(const BhjTableDraft *draft, KeyReader *reader)
{
	uint32 rows[BHJ_BATCH_ROWS];

	CHECK_FOR_INTERRUPTS();
	reader->first += reader->selection.count;
	reader->selection =
		bhj_select_all(reader->rows, (int) Min(draft->rows->count - reader->first, BHJ_BATCH_ROWS));
	if (reader->selection.count == 0)
	{
		reader->first = 0;
		return false;
	}

	for (int row = 0; row < reader->selection.count; row++)
		rows[row] = reader->first + row;
	for (int i = 0; i < draft->rows->spec->nkeys; i++)
		reader->vectors[i] =
			bhj_column_read(&draft->columns[i], rows, reader->selection, reader->spaces[i]);
	return true;
}

static bool
is_stored(const BhjTableDraft *draft, int column)
{
	const BhjTableSpec *spec = draft->rows->spec;
	BhjLayout layout = draft->header->layout;

	/* A position in an array or a bitmap says what the key is. */
	return layout == BHJ_LAYOUT_NONE || layout == BHJ_LAYOUT_HASH || spec->is_output[column];
}

/* The number of combinations of key values, or -1 if the keys are not all integers. */
static double
count_positions(const BhjTableDraft *draft)
{
	const BhjTableSpec *spec = draft->rows->spec;
	double count = 1;

	for (int i = 0; i < spec->nkeys; i++)
	{
		if (spec->keys[i].kind != BHJ_KEY_WORD)
			return -1;
		count *= (double) draft->header->columns[i].range + 1;
	}
	return count;
}

static void
index_by_position(BhjTableDraft *draft, KeyReader *reader)
{
	BhjTableHeader *header = draft->header;
	const BhjTableSpec *spec = draft->rows->spec;
	Size nwords = bhj_bitmap_words(header->npositions);
	BhjBitmapWord *bitmap = draft->bitmap = allocate(nwords, sizeof(BhjBitmapWord));
	uint32 positions[BHJ_BATCH_ROWS];
	BhjRow rows[BHJ_BATCH_ROWS];
	bool any_output = false;

	while (read_keys(draft, reader))
	{
		bhj_key_positions(header, spec->nkeys, reader->vectors, reader->selection, rows, positions);
		for (int row = 0; row < reader->selection.count; row++)
			bitmap[positions[row] / 32].bits |= (uint32) 1 << positions[row] % 32;
	}
	for (Size word = 0; word < nwords; word++)
	{
		bitmap[word].before = header->nkeys;
		header->nkeys += bhj_popcount(bitmap[word].bits);
	}
	header->layout = header->nkeys == header->npositions ? BHJ_LAYOUT_ARRAY : BHJ_LAYOUT_BITMAP;

	for (int i = 0; i < spec->ncolumns; i++)
		any_output |= spec->is_output[i];
	if (!any_output && (spec->distinct || header->nkeys == header->nrows))
		return;

	draft->places = MemoryContextAllocHuge(CurrentMemoryContext, header->nrows * sizeof(uint32));
	while (read_keys(draft, reader))
	{
		uint32 *places = draft->places + reader->first;

		bhj_key_positions(header, spec->nkeys, reader->vectors, reader->selection, rows, places);
		for (int row = 0; row < reader->selection.count && header->layout == BHJ_LAYOUT_BITMAP;
			 row++)
			places[row] = bhj_bitmap_number(bitmap, places[row]);
	}
}

static BhjVector
load_keys(void *arg, int key, const uint32 *numbers, BhjSelection selection, BhjVector space)
{
	const BhjTableDraft *draft = arg;
	uint32 rows[BHJ_BATCH_ROWS];

	bhj_foreach_row(row, selection)
		rows[row] = draft->first_rows[numbers[row]];
	return bhj_column_read(&draft->columns[key], rows, selection, space);
}

static void
save_keys(void *arg, const BhjVector *vectors, const uint32 *numbers, BhjSelection selection)
{
	BhjTableDraft *draft = arg;
	uint32 first = (uint32) (numbers - draft->places);

	if (draft->first_rows_capacity < draft->map.capacity)
	{
		draft->first_rows_capacity = draft->map.capacity;
		draft->first_rows = repalloc_huge(draft->first_rows, draft->map.capacity * sizeof(uint32));
	}
	bhj_foreach_row(row, selection)
		draft->first_rows[numbers[row]] = first + (uint32) row;
}

/* Returns false if that takes more than the given memory. */
static bool
index_by_hash(BhjTableDraft *draft, KeyReader *reader, Size memory)
{
	BhjTableHeader *header = draft->header;
	const BhjTableSpec *spec = draft->rows->spec;
	BhjKeyStore store = {spec->nkeys, spec->keys, load_keys, save_keys, draft};
	BhjKeyMap *map = &draft->map;

	header->layout = BHJ_LAYOUT_HASH;
	map->memory = CurrentMemoryContext;
	draft->first_rows = palloc(0);
	draft->places = MemoryContextAllocHuge(CurrentMemoryContext, header->nrows * sizeof(uint32));
	while (read_keys(draft, reader))
	{
		uint32 needed = map->nkeys + reader->selection.count;

		/* There cannot be more keys than rows, which saves most of the last step's slack. */
		if (needed > map->capacity)
		{
			uint32 most = map->nkeys + (header->nrows - reader->first);
			uint32 capacity = Min(most, needed * (map->nkeys == reader->first ? 4 : 2));

			if (bhj_hashing_size(header->nrows, capacity) > memory)
				return false;
			bhj_keymap_reserve(map, capacity);
		}
		bhj_keymap_insert(map, &store, reader->vectors, reader->selection,
						  draft->places + reader->first);
	}
	header->nkeys = map->nkeys;
	bhj_keymap_freeze(map);
	pfree(draft->first_rows);
	return true;
}

/* Puts the rows of each key next to each other, in the order in which they came. */
static void
group_duplicates(BhjTableDraft *draft)
{
	uint32 nrows = draft->header->nrows;
	uint32 nkeys = draft->header->nkeys;
	uint32 *places = draft->places;
	uint32 *starts = draft->starts = allocate((Size) nkeys + 1, sizeof(uint32));

	for (uint32 row = 0; row < nrows; row++)
	{
		starts[places[row]]++;
		CHECK_FOR_INTERRUPTS();
	}
	for (uint32 key = 1; key <= nkeys; key++)
		starts[key] += starts[key - 1];
	for (uint32 row = nrows; row-- > 0;)
	{
		places[row] = --starts[places[row]];
		CHECK_FOR_INTERRUPTS();
	}
}

static Size
reserve(BhjTableHeader *header, Size size)
{
	Size offset = header->size;

	header->size += MAXALIGN(size);
	return size == 0 ? 0 : offset;
}

static void
lay_out(BhjTableDraft *draft)
{
	BhjTableHeader *header = draft->header;

	header->index =
		reserve(header, bhj_index_size(header->layout, header->npositions, header->nkeys));
	if (draft->starts != NULL)
		header->starts = reserve(header, ((Size) header->nkeys + 1) * sizeof(uint32));

	for (int i = 0; i < header->ncolumns; i++)
	{
		const BhjColumnBuilder *builder = &draft->rows->columns[i];
		BhjColumnHeader *column = &header->columns[i];

		if (!is_stored(draft, i))
			continue;

		/* A left join reads row 0 for the rows that have no match, even of an empty table. */
		column->codes =
			reserve(header, (Size) Max(header->nrows, 1) * bhj_code_width(column->range));
		column->nulls = reserve(header, builder->nulls.size);
		column->offsets = reserve(header, builder->offsets.size);
		column->heap = reserve(header, builder->heap.size);
	}
}

static BhjTableDraft *
start_draft(BhjRows *rows)
{
	int ncolumns = rows->spec->ncolumns;
	Size header_size = bhj_header_size(ncolumns);
	BhjTableDraft *draft = MemoryContextAllocZero(rows->memory, sizeof(BhjTableDraft));
	BhjTableHeader *header = MemoryContextAllocZero(rows->memory, header_size);

	draft->rows = rows;
	draft->header = header;
	header->size = header_size;
	header->input_rows = header->nrows = rows->count;
	header->saw_null_key = rows->saw_null_key;
	header->ncolumns = ncolumns;
	for (int i = 0; i < ncolumns; i++)
	{
		const BhjColumnBuilder *builder = &rows->columns[i];

		header->columns[i].by_value = builder->type.by_value;
		if (builder->min <= builder->max)
		{
			header->columns[i].min = builder->min;
			header->columns[i].range = (uint64) builder->max - (uint64) builder->min;
		}
	}
	return draft;
}

static bool
make_index(BhjTableDraft *draft, Size limit, Size memory)
{
	BhjTableHeader *header = draft->header;
	const BhjTableSpec *spec = draft->rows->spec;
	KeyReader *reader = start_reading_keys(spec->nkeys);
	double npositions = count_positions(draft);
	double place_bytes = spec->distinct ? 0 : (double) header->nrows * sizeof(uint32);

	if (place_bytes > (double) memory)
		return false;

	draft->columns = bhj_rows_columns(draft->rows);
	if (npositions > 0 && bhj_suits_bitmap(npositions, header->nrows, limit) &&
		npositions / 32 * sizeof(BhjBitmapWord) <= (double) memory - place_bytes)
	{
		header->npositions = (uint32) npositions;
		index_by_position(draft, reader);
	}
	else if (!index_by_hash(draft, reader, memory))
		return false;

	if (spec->distinct)
		header->nrows = header->nkeys;
	else if (header->nkeys < header->nrows)
		group_duplicates(draft);
	return true;
}

/*
 * Indexes the rows.  Returns NULL if the table would be larger than limit, or if making it would
 * take more than twice that, with the rows.  The draft is freed with the rows.
 */
BhjTableDraft *
bhj_table_draft(BhjRows *rows, Size limit)
{
	BhjTableDraft *draft = start_draft(rows);
	Size peak = Min(limit, SIZE_MAX / 4) * 2 + BHJ_BUILD_SLACK;
	Size memory = peak - Min(peak, bhj_rows_bytes(rows));
	MemoryContext work = AllocSetContextCreate(rows->memory, "bhj index", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(work);
	bool fits = make_index(draft, limit, memory);

	MemoryContextSwitchTo(caller);
	if (fits)
	{
		lay_out(draft);
		if (draft->header->size <= limit &&
			draft->header->size + MemoryContextMemAllocated(work, false) <= memory)
			return draft;
	}
	MemoryContextDelete(work);
	return NULL;
}

/* The rows as they came, for handing over to another process or to a file. */
BhjTableDraft *
bhj_table_draft_unindexed(BhjRows *rows)
{
	BhjTableDraft *draft = start_draft(rows);

	lay_out(draft);
	return draft;
}

Size
bhj_draft_size(const BhjTableDraft *draft)
{
	return draft->header->size;
}

static void
copy_part(char *table, Size offset, const void *source, Size size)
{
	const Size step = BHJ_BATCH_MEMORY;

	for (Size done = 0; offset != 0 && done < size; done += step)
	{
		CHECK_FOR_INTERRUPTS();
		memcpy(table + offset + done, (const char *) source + done, Min(size - done, step));
	}
}

static void
write_column(const BhjTableDraft *draft, int index, char *table)
{
	const BhjColumnBuilder *builder = &draft->rows->columns[index];
	const BhjColumnHeader *column = &draft->header->columns[index];
	uint32 count = draft->rows->count;

	if (builder->min <= builder->max)
		bhj_rows_recode(builder, count, draft->places, table + column->codes,
						bhj_code_width(column->range), column->min);
	copy_part(table, column->offsets, builder->offsets.data, builder->offsets.size);
	copy_part(table, column->heap, builder->heap.data, builder->heap.size);

	if (draft->places == NULL)
		copy_part(table, column->nulls, builder->nulls.data, builder->nulls.size);
	for (uint32 row = 0; draft->places != NULL && column->nulls != 0 && row < count; row++)
	{
		bhj_or_bit((uint8 *) table + column->nulls, draft->places[row],
				   bhj_get_bit((const uint8 *) builder->nulls.data, row));
		CHECK_FOR_INTERRUPTS();
	}
}

/* The memory must be zeroed. */
static void *
write_table(const BhjTableDraft *draft, char *table)
{
	const BhjTableHeader *header = draft->header;

	memcpy(table, header, bhj_header_size(header->ncolumns));
	if (header->layout == BHJ_LAYOUT_HASH)
		bhj_keymap_fill_slots(&draft->map,
							  bhj_slots((uint32 *) (table + header->index), header->nkeys));
	else
		copy_part(table, header->index, draft->bitmap,
				  bhj_bitmap_words(header->npositions) * sizeof(BhjBitmapWord));
	copy_part(table, header->starts, draft->starts, ((Size) header->nkeys + 1) * sizeof(uint32));

	for (int i = 0; i < header->ncolumns; i++)
	{
		if (is_stored(draft, i))
			write_column(draft, i, table);
	}
	return table;
}

void *
bhj_draft_write_local(const BhjTableDraft *draft)
{
	return write_table(draft, allocate(draft->header->size, 1));
}

/* Returns NULL if shared memory cannot be had. */
dsm_segment *
bhj_draft_write_shared(const BhjTableDraft *draft)
{
	dsm_segment *segment = bhj_segment_create(draft->header->size);

	/* A segment from min_dynamic_shared_memory may have been used before. */
	if (segment != NULL)
		write_table(draft, memset(dsm_segment_address(segment), 0, draft->header->size));
	return segment;
}
