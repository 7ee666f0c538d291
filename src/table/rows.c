/*
 * rows.c
 *	  Collects rows in private memory.
 *
 * Values are packed and strings shared as they arrive, so collecting takes little more memory than
 * the finished table, and the bytes counted against the limit are real ones.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/tupmacs.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "table/rows.h"

#define MIN_BUFFER_SIZE 256

/* Offsets in a dictionary have 32 bits, and one more batch must fit. */
#define MAX_DICTIONARY_HEAP ((Size) 1 << 30)

BhjRows *
bhj_rows_create(const BhjTableSpec *spec, bool dictionaries)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj rows", ALLOCSET_SMALL_SIZES);
	BhjRows *rows = MemoryContextAllocZero(memory, sizeof(BhjRows));

	rows->spec = spec;
	rows->memory = memory;
	rows->columns = MemoryContextAlloc(memory, spec->ncolumns * sizeof(BhjColumnBuilder));
	for (int i = 0; i < spec->ncolumns; i++)
		rows->columns[i] = (BhjColumnBuilder){
			.type = spec->types[i],
			.memory = memory,
			.width = 1,
			.min = PG_INT64_MAX,
			.max = PG_INT64_MIN,
			.has_dictionary = dictionaries && !spec->types[i].by_value,
			.entries.memory = memory,
		};
	return rows;
}

void
bhj_rows_destroy(BhjRows *rows)
{
	MemoryContextDelete(rows->memory);
}

static pg_noinline void
enlarge(BhjBuffer *buffer, Size size, MemoryContext memory)
{
	buffer->capacity = Max(size + size / 2, MIN_BUFFER_SIZE);
	buffer->data = bhj_resize(buffer->data, buffer->capacity, memory);
}

/* Makes a buffer larger, and returns where its new part starts. */
static inline char *
extend(BhjBuffer *buffer, Size size, MemoryContext memory)
{
	Size old_size = buffer->size;

	if (unlikely(size > buffer->capacity))
		enlarge(buffer, size, memory);
	buffer->size = size;
	return buffer->data + old_size;
}

static void
discard(BhjBuffer *buffer)
{
	if (buffer->data != NULL)
		pfree(buffer->data);
	*buffer = (BhjBuffer){0};
}

static pg_attribute_always_inline void
recode(int width, BhjColumnBuilder column, uint32 first, uint32 end, const uint32 *places,
	   void *codes, uint64 base)
{
	for (uint32 row = first; row < end; row++)
	{
		uint64 number = column.base + bhj_get_code(column.codes.data, column.width, row);

		/* A null that came before any value has an arbitrary code. */
		number = (int64) number < column.min || (int64) number > column.max ? column.min : number;
		bhj_set_code(codes, width, places != NULL ? places[row] : row, number - base);
	}
}

/* Writes a column's codes at another width and base, row r at places[r] if that is given. */
void
bhj_rows_recode(const BhjColumnBuilder *column, uint32 count, const uint32 *places, void *codes,
				int width, uint64 base)
{
	for (uint32 first = 0; first < count; first += BHJ_BATCH_ROWS)
	{
		CHECK_FOR_INTERRUPTS();
		BHJ_WITH_WIDTH(recode, width, *column, first, Min(count, first + BHJ_BATCH_ROWS), places,
					   codes, base);
	}
}

/* Makes the codes wide enough for min .. max, with as much room below as above. */
static void
widen(BhjColumnBuilder *column, uint32 count, int64 min, int64 max)
{
	uint64 range = (uint64) max - (uint64) min;
	int width = Max(bhj_code_width(range), column->min > column->max ? 1 : column->width * 2);
	uint64 largest = PG_UINT64_MAX >> (64 - width * BITS_PER_BYTE);
	uint64 base = (uint64) min - (largest - range) / 2;
	BhjBuffer codes = {0};

	column->min = min;
	column->max = max;
	extend(&codes, (Size) count * width, column->memory);
	bhj_rows_recode(column, count, NULL, codes.data, width, base);
	discard(&column->codes);
	column->codes = codes;
	column->width = width;
	column->base = base;
}

static pg_attribute_always_inline void
append_codes(int width, void *codes, uint64 base, BhjVector numbers, uint64 filler,
			 BhjSelection selection)
{
	size_t at = 0;

	bhj_foreach_row(row, selection)
		bhj_set_code(codes, width, at++,
					 (bhj_is_null(numbers, row) ? filler : numbers.values[row]) - base);
}

static void
append_numbers(BhjColumnBuilder *column, uint32 count, BhjVector numbers, BhjSelection selection,
			   BhjSelection present)
{
	uint64 largest = PG_UINT64_MAX >> (64 - column->width * BITS_PER_BYTE);
	int64 min = column->min;
	int64 max = column->max;
	char *codes;

	bhj_foreach_row(row, present)
	{
		min = Min(min, (int64) numbers.values[row]);
		max = Max(max, (int64) numbers.values[row]);
	}
	if (min <= max && column->width < (int) sizeof(uint64) &&
		(column->min > column->max || (uint64) max - (uint64) min > largest ||
		 (uint64) min - column->base > largest || (uint64) max - column->base > largest))
		widen(column, count, min, max);
	column->min = min;
	column->max = max;

	codes =
		extend(&column->codes, (Size) (count + selection.count) * column->width, column->memory);
	BHJ_WITH_WIDTH(append_codes, column->width, codes, column->base, numbers,
				   min <= max ? (uint64) min : column->base, selection);
}

static void
append_nulls(BhjColumnBuilder *column, uint32 count, BhjVector vector, BhjSelection selection)
{
	Size added = bhj_bitmap_size(count + selection.count) - column->nulls.size;

	memset(extend(&column->nulls, column->nulls.size + added, column->memory), 0, added);
	bhj_foreach_row(row, selection)
		bhj_or_bit((uint8 *) column->nulls.data, count++, bhj_is_null(vector, row));
}

/* Copies a value to the heap, and returns its offset there. */
static inline Size
store_value(BhjColumnBuilder *column, Datum datum)
{
	const char *value = DatumGetPointer(datum);
	Size size = bhj_value_size(value, column->type.length);
	Size end = column->heap.size;
	Size offset = att_align_datum(end, column->type.alignment, column->type.length, datum);
	char *padding = extend(&column->heap, offset + size, column->memory);

	for (; end < offset; end++)
		*padding++ = 0;
	memcpy(padding, value, size);
	return offset;
}

static BhjVector
load_entries(void *arg, int key, const uint32 *numbers, BhjSelection selection, BhjVector space)
{
	const char *heap = ((BhjColumnBuilder *) arg)->heap.data;
	const uint32 *offsets = (const uint32 *) ((BhjColumnBuilder *) arg)->offsets.data;

	bhj_foreach_row(row, selection)
		space.values[row] = PointerGetDatum(heap + offsets[numbers[row]]);
	return (BhjVector){space.values, NULL};
}

static void
save_entries(void *arg, const BhjVector *vectors, const uint32 *numbers, BhjSelection selection)
{
	BhjColumnBuilder *column = arg;
	uint32 *offsets = (uint32 *) extend(
		&column->offsets, column->offsets.size + selection.count * sizeof(uint32), column->memory);

	bhj_foreach_row(row, selection)
		*offsets++ = (uint32) store_value(column, vectors->values[row]);
}

/* Turns entry numbers into heap offsets.  The rows so far go on sharing their values. */
static void
drop_dictionary(BhjColumnBuilder *column, uint32 count)
{
	const uint32 *offsets = (const uint32 *) column->offsets.data;
	uint32 last = column->entries.nkeys - 1;
	BhjBuffer codes = {0};

	bhj_keymap_clear(&column->entries);
	extend(&codes, count * sizeof(uint32), column->memory);
	bhj_rows_recode(column, count, NULL, codes.data, sizeof(uint32), 0);
	for (uint32 row = 0; row < count; row++)
		((uint32 *) codes.data)[row] = offsets[((uint32 *) codes.data)[row]];

	column->max = offsets[last];
	discard(&column->codes);
	discard(&column->offsets);
	column->codes = codes;
	column->width = sizeof(uint32);
	column->base = 0;
	column->has_dictionary = false;
}

static void
append_column(BhjColumnBuilder *column, uint32 count, BhjVector vector, BhjSelection selection)
{
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection present = bhj_select_not_null(&vector, 1, selection, rows);
	Datum numbers[BHJ_BATCH_ROWS];

	if (present.count < selection.count || column->nulls.size > 0)
		append_nulls(column, count, vector, selection);

	if (column->has_dictionary)
	{
		BhjKey key;
		BhjKeyStore store = {1, &key, load_entries, save_entries, column};
		uint32 entries[BHJ_BATCH_ROWS];

		bhj_key_init_identity(&key, column->type);
		bhj_keymap_insert(&column->entries, &store, &(BhjVector){vector.values}, present, entries);
		bhj_foreach_row(row, present)
			numbers[row] = entries[row];
	}
	else if (!column->type.by_value)
	{
		bhj_foreach_row(row, present)
			numbers[row] = store_value(column, vector.values[row]);
	}

	append_numbers(column, count,
				   (BhjVector){column->type.by_value ? vector.values : numbers, vector.nulls},
				   selection, present);

	if (column->has_dictionary &&
		(column->entries.nkeys > BHJ_MAX_DICTIONARY || column->heap.size > MAX_DICTIONARY_HEAP))
		drop_dictionary(column, count + selection.count);
}

/* Fetches the values that are out of line.  Those that were compressed stay so. */
static void
append_flattened(BhjColumnBuilder *column, uint32 count, BhjVector vector, BhjSelection selection)
{
	Datum values[BHJ_BATCH_ROWS];

	bhj_foreach_row(row, selection)
	{
		struct varlena *value = (struct varlena *) DatumGetPointer(vector.values[row]);

		if (!bhj_is_null(vector, row) && VARATT_IS_EXTERNAL(value))
			value = detoast_external_attr(value);
		values[row] = PointerGetDatum(value);
	}
	append_column(column, count, (BhjVector){values, vector.nulls}, selection);
	bhj_foreach_row(row, selection)
	{
		if (values[row] != vector.values[row])
			pfree(DatumGetPointer(values[row]));
	}
}

/* How many of the selected rows have values that fit in room together; at least one. */
static int
rows_that_fit(const BhjTableSpec *spec, const BhjVector *vectors, BhjSelection selection, Size room)
{
	Size share = room / Max(spec->ncolumns, 1);

	for (int i = 0; i < spec->ncolumns; i++)
	{
		int length = spec->types[i].length;
		Size bytes = 0;
		int count = 0;

		if (spec->types[i].by_value)
			continue;
		bhj_foreach_row(row, selection)
		{
			Datum value = vectors[i].values[row];

			if (!bhj_is_null(vectors[i], row))
				bytes += spec->flatten && length == -1 ?
							 toast_datum_size(value) :
							 bhj_value_size(DatumGetPointer(value), length);
			if (bytes > share && count > 0)
				break;
			count++;
		}
		selection.count = count;
	}
	return selection.count;
}

/*
 * Appends the first of the selected rows, and removes them from the selection.  It takes at least
 * one, and stops before their values could add more than room bytes.
 */
void
bhj_rows_append(BhjRows *rows, const BhjVector *vectors, BhjSelection *selection, Size room)
{
	const BhjTableSpec *spec = rows->spec;
	BhjSelection taken = {selection->rows, rows_that_fit(spec, vectors, *selection, room)};

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < spec->ncolumns; i++)
	{
		if (spec->flatten && spec->types[i].length == -1)
			append_flattened(&rows->columns[i], rows->count, vectors[i], taken);
		else
			append_column(&rows->columns[i], rows->count, vectors[i], taken);
	}
	rows->count += taken.count;
	selection->rows += taken.count;
	selection->count -= taken.count;
}

Size
bhj_rows_bytes(const BhjRows *rows)
{
	Size bytes = 0;

	for (int i = 0; i < rows->spec->ncolumns; i++)
	{
		const BhjColumnBuilder *column = &rows->columns[i];

		bytes += column->codes.size + column->nulls.size + column->heap.size +
				 column->offsets.size + (Size) column->entries.nkeys * BHJ_ENTRY_MAP_BYTES;
	}
	return bytes;
}

/* Are there too many bytes, or so many rows that no index could number many more? */
bool
bhj_rows_exceed(const BhjRows *rows, Size limit)
{
	return bhj_rows_bytes(rows) > limit || rows->count > BHJ_MAX_ROWS;
}

/* Views of the columns, valid until the next append. */
BhjPackedColumn *
bhj_rows_columns(const BhjRows *rows)
{
	BhjPackedColumn *views =
		MemoryContextAlloc(rows->memory, rows->spec->ncolumns * sizeof(BhjPackedColumn));

	for (int i = 0; i < rows->spec->ncolumns; i++)
	{
		const BhjColumnBuilder *column = &rows->columns[i];

		views[i] = (BhjPackedColumn){
			.codes = column->codes.data,
			.width = column->width,
			.base = column->base + (column->has_dictionary ? 0 : (uintptr_t) column->heap.data),
			.nulls = (const uint8 *) column->nulls.data,
			.offsets = (const uint32 *) column->offsets.data,
			.heap = column->heap.data,
		};
	}
	return views;
}
