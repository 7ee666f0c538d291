/*
 * groups.c
 *	  Numbers the groups of an aggregation.
 *
 * A hash table holds the groups.  While the keys are dictionary codes and integers from small
 * ranges, an array in front of it remembers its answer for each combination of them.  The array is
 * only a shortcut: it is thrown away when a range grows or a join changes tables.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "batch/groups.h"

/* Clearing the array must not cost more than the rows that it has served. */
#define FREE_ARRAY_SIZE 4096
#define ARRAY_SIZE_PER_ROW 16
#define MAX_ARRAY_SIZE (1 << 22)

#define PACK_SIZE ((Size) 10 * 1024)

typedef struct Column
{
	int column;
	BhjType type;
	Datum *values; /* by group */
	bool *nulls;
	bool any_null;

	/* A key's part of an array index: a dictionary's code, or an offset from min with null last. */
	uint64 dictionary;
	int64 min;
	uint64 size;
} Column;

struct BhjGroups
{
	int ncolumns;
	int nkeys;
	Column *columns;
	const BhjBatch *batch; /* whose rows are being looked up */
	BhjVector *vectors;	   /* its keys */
	BhjKeyStore store;
	BhjKeyMap map;
	uint32 capacity; /* of the columns' arrays */
	MemoryContext memory;
	char *pack;
	Size pack_free;

	uint32 *array; /* group numbers, or BHJ_NO_KEY */
	double max_array_size;
	double rows_seen;
	bool too_wide;
};

static BhjVector
load_keys(void *arg, int index, const uint32 *numbers, BhjSelection selection, BhjVector space)
{
	Column key = ((BhjGroups *) arg)->columns[index];

	bhj_foreach_row(row, selection)
		space.values[row] = key.values[numbers[row]];
	if (!key.any_null)
		return (BhjVector){space.values, NULL};
	bhj_foreach_row(row, selection)
		space.nulls[row] = key.nulls[numbers[row]];
	return space;
}

/* Short values are packed together, where palloc would more than double their size. */
static Datum
keep_value(BhjGroups *groups, Datum value, BhjType type)
{
	Size size = type.by_value ? 0 : bhj_value_size(DatumGetPointer(value), type.length);

	if (type.by_value)
		return bhj_copy_value(value, type, NULL);
	*groups->batch->kept += size;
	if (size > PACK_SIZE / 8)
		return bhj_copy_value(value, type, groups->memory);
	if (MAXALIGN(size) > groups->pack_free)
	{
		groups->pack = MemoryContextAlloc(groups->memory, PACK_SIZE);
		groups->pack_free = PACK_SIZE;
	}
	groups->pack_free -= MAXALIGN(size);
	return PointerGetDatum(memcpy(groups->pack + groups->pack_free, DatumGetPointer(value), size));
}

static void
save_groups(void *arg, const BhjVector *keys, const uint32 *numbers, BhjSelection selection)
{
	BhjGroups *groups = arg;
	uint32 capacity = groups->map.capacity;

	for (int i = 0; i < groups->ncolumns; i++)
	{
		Column *column = &groups->columns[i];
		BhjVector vector = bhj_batch_vector(groups->batch, column->column);

		if (groups->capacity < capacity)
		{
			column->values = bhj_resize(column->values, capacity * sizeof(Datum), groups->memory);
			column->nulls = bhj_resize(column->nulls, capacity * sizeof(bool), groups->memory);
		}
		bhj_foreach_row(row, selection)
		{
			bool isnull = bhj_is_null(vector, row);

			column->values[numbers[row]] =
				isnull ? 0 : keep_value(groups, vector.values[row], column->type);
			column->nulls[numbers[row]] = isnull;
			column->any_null |= isnull;
		}
	}
	groups->capacity = capacity;
}

/* There must be a key. */
BhjGroups *
bhj_groups_create(const BhjGroupSpec *spec, const BhjType *batch_types, Size memory_limit)
{
	BhjGroups *groups = palloc0(sizeof(BhjGroups));

	groups->ncolumns = spec->ncolumns;
	groups->nkeys = spec->nkeys;
	groups->columns = palloc(spec->ncolumns * sizeof(Column));
	groups->vectors = palloc(spec->nkeys * sizeof(BhjVector));
	groups->store = (BhjKeyStore){spec->nkeys, spec->keys, load_keys, save_groups, groups};
	groups->memory = groups->map.memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj groups", ALLOCSET_DEFAULT_MINSIZE,
							  ALLOCSET_DEFAULT_INITSIZE, (Size) 32 * 1024);
	groups->max_array_size = Min((double) memory_limit / 4 / sizeof(uint32), MAX_ARRAY_SIZE);
	for (int i = 0; i < spec->ncolumns; i++)
		groups->columns[i] = (Column){spec->columns[i], batch_types[spec->columns[i]]};
	return groups;
}

static void
drop_array(BhjGroups *groups)
{
	if (groups->array != NULL)
		pfree(groups->array);
	groups->array = NULL;
}

/* Follows the columns' dictionaries.  Returns false if some key cannot be part of an index. */
static bool
follow_dictionaries(BhjGroups *groups, const BhjBatch *batch)
{
	for (int i = 0; i < groups->nkeys; i++)
	{
		Column *key = &groups->columns[i];
		BhjDictionary dictionary = batch->columns[key->column]->dictionary;

		if (dictionary.size == 0 && !key->type.by_value)
			return false;
		if (dictionary.id != key->dictionary || key->size == 0)
		{
			key->dictionary = dictionary.id;
			key->size = Max(dictionary.size, 1);
			groups->rows_seen = 0;
			groups->too_wide = false;
			drop_array(groups);
		}
	}
	return !groups->too_wide;
}

/* Makes a key's range cover the batch, with room to spare so that this is seldom needed. */
static void
widen_range(Column *key, BhjVector vector, BhjSelection selection)
{
	int64 old_max = (int64) (key->min + key->size - 2);
	bool empty = key->size == 1;
	int64 min = empty ? PG_INT64_MAX : key->min;
	int64 max = empty ? PG_INT64_MIN : old_max;
	int128 spare = key->size / 4;

	bhj_foreach_row(row, selection)
	{
		min = bhj_is_null(vector, row) ? min : Min(min, (int64) vector.values[row]);
		max = bhj_is_null(vector, row) ? max : Max(max, (int64) vector.values[row]);
	}
	if (min > max)
		return;
	if (!empty && min < key->min)
		min = (int64) Max(min - spare, PG_INT64_MIN);
	if (!empty && max > old_max)
		max = (int64) Min(max + spare, PG_INT64_MAX);
	key->min = min;
	key->size = Min((uint64) max - (uint64) min, MAX_ARRAY_SIZE) + 2;
}

/* Returns false if the array would be too large, for now or for good. */
static bool
create_array(BhjGroups *groups, const BhjBatch *batch)
{
	double size = 1;

	for (int i = 0; i < groups->nkeys; i++)
	{
		Column *key = &groups->columns[i];

		if (key->dictionary == 0)
			widen_range(key, bhj_batch_vector(batch, key->column), batch->selection);
		size *= (double) key->size;
	}
	groups->too_wide = size > groups->max_array_size;
	if (groups->too_wide || size > FREE_ARRAY_SIZE + groups->rows_seen * ARRAY_SIZE_PER_ROW)
		return false;

	groups->array = MemoryContextAlloc(groups->memory, (Size) size * sizeof(uint32));
	memset(groups->array, 0xFF, (Size) size * sizeof(uint32));
	return true;
}

/* Returns false if a value is outside its key's range. */
static pg_attribute_always_inline bool
add_to_indexes(Column key, const BhjBatch *batch, uint32 *indexes, bool first)
{
	BhjColumn *column = batch->columns[key.column];
	BhjSelection selection = batch->selection;
	uint32 size = (uint32) key.size;
	bool outside = false;
	BhjVector vector;

	if (key.dictionary != 0)
	{
		const uint32 *codes = bhj_column_codes(column, batch);

		bhj_foreach_row(row, selection)
			indexes[row] = (first ? 0 : indexes[row] * size) + codes[row];
		return true;
	}

	vector = bhj_column_vector(column, batch);
	bhj_foreach_row(row, selection)
	{
		bool isnull = bhj_is_null(vector, row);
		uint64 offset = vector.values[row] - key.min;

		outside |= (offset >= size - 1) & !isnull;
		indexes[row] = (first ? 0 : indexes[row] * size) + (isnull ? size - 1 : (uint32) offset);
	}
	return !outside;
}

static bool
compute_indexes(const BhjGroups *groups, const BhjBatch *batch, uint32 *indexes)
{
	bool inside = add_to_indexes(groups->columns[0], batch, indexes, true);

	for (int i = 1; i < groups->nkeys && inside; i++)
		inside = add_to_indexes(groups->columns[i], batch, indexes, false);
	return inside;
}

/* Finds each row's place in the array, if the array can serve this batch. */
static bool
index_array(BhjGroups *groups, const BhjBatch *batch, bool may_grow, uint32 *indexes)
{
	if (!follow_dictionaries(groups, batch))
		return false;
	groups->rows_seen += batch->selection.count;
	if (groups->array != NULL && compute_indexes(groups, batch, indexes))
		return true;
	drop_array(groups);
	return may_grow && create_array(groups, batch) && compute_indexes(groups, batch, indexes);
}

static const BhjVector *
fetch_keys(BhjGroups *groups, const BhjBatch *batch)
{
	groups->batch = batch;
	for (int i = 0; i < groups->nkeys; i++)
		groups->vectors[i] = bhj_batch_vector(batch, groups->columns[i].column);
	return groups->vectors;
}

static void
find_by_hash(BhjGroups *groups, const BhjBatch *batch, BhjSelection selection, bool may_add,
			 uint32 *numbers)
{
	const BhjVector *keys = fetch_keys(groups, batch);

	if (may_add)
		bhj_keymap_insert(&groups->map, &groups->store, keys, selection, numbers);
	else
		bhj_slots_find(groups->map.slots, &groups->store, keys, selection, numbers);
}

/* Gives each selected row its group's number.  If it has none and may not add one, BHJ_NO_KEY. */
void
bhj_groups_find(BhjGroups *groups, const BhjBatch *batch, bool may_add, uint32 *numbers)
{
	BhjSelection selection = batch->selection;
	uint32 indexes[BHJ_BATCH_ROWS];
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection unknown = {rows, 0};
	uint32 *array;
	uint32 seen = 0;

	if (!index_array(groups, batch, may_add, indexes))
	{
		find_by_hash(groups, batch, selection, may_add, numbers);
		return;
	}

	array = groups->array;
	bhj_foreach_row(row, selection)
	{
		uint32 number = array[indexes[row]];

		numbers[row] = number;
		seen |= number;
	}
	if (seen != BHJ_NO_KEY)
		return;

	bhj_foreach_row(row, selection)
		bhj_select_if(&unknown, row, numbers[row] == BHJ_NO_KEY);
	find_by_hash(groups, batch, unknown, may_add, numbers);
	bhj_foreach_row(row, unknown)
		array[indexes[row]] = numbers[row];
}

void
bhj_groups_hash(BhjGroups *groups, const BhjBatch *batch, BhjSelection selection, uint32 *hashes)
{
	bhj_keys_hash(groups->store.keys, groups->nkeys, fetch_keys(groups, batch), selection, hashes);
}

uint32
bhj_groups_count(const BhjGroups *groups)
{
	return groups->map.nkeys;
}

void
bhj_groups_reserve(BhjGroups *groups, uint32 capacity)
{
	bhj_keymap_reserve(&groups->map, capacity);
}

/* How many groups there is room for.  This doubles when a batch might bring more. */
uint32
bhj_groups_capacity(const BhjGroups *groups)
{
	return groups->map.capacity;
}

Size
bhj_groups_bytes(const BhjGroups *groups)
{
	return MemoryContextMemAllocated(groups->memory, false);
}

/* The column is counted as in the spec. */
Datum
bhj_group_value(const BhjGroups *groups, uint32 group, int column, bool *isnull)
{
	*isnull = groups->columns[column].nulls[group];
	return groups->columns[column].values[group];
}

void
bhj_groups_clear(BhjGroups *groups)
{
	MemoryContextReset(groups->memory);
	groups->map = (BhjKeyMap){.memory = groups->memory};
	groups->capacity = 0;
	groups->pack_free = 0;
	groups->array = NULL;
	for (int i = 0; i < groups->ncolumns; i++)
		groups->columns[i] = (Column){groups->columns[i].column, groups->columns[i].type};
}
