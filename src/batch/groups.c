/*
 * groups.c
 *	  Numbers the groups of a partial aggregation.
 *
 * Rows are in one group if their keys are identical.  Keys that are only equal, like 1.0 and 1.00,
 * are merged by core's Finalize step, so any type and collation will do.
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

typedef struct Key
{
	int column;
	BhjType type;
	Datum *values; /* by group */
	bool *nulls;
	bool any_null;

	/* Its part of an array index: a dictionary's code, or an offset from min with null last. */
	uint64 dictionary;
	int64 min;
	uint64 size;
} Key;

struct BhjGroups
{
	int nkeys;
	Key *keys;
	BhjVector *vectors;
	BhjKeyStore store;
	BhjKeyMap map;
	uint32 capacity; /* of the keys' arrays */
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
	Key key = ((BhjGroups *) arg)->keys[index];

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

	if (type.by_value || size > PACK_SIZE / 8)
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
save_keys(void *arg, const BhjVector *vectors, const uint32 *numbers, BhjSelection selection)
{
	BhjGroups *groups = arg;
	uint32 capacity = groups->map.capacity;

	for (int i = 0; i < groups->nkeys; i++)
	{
		Key *key = &groups->keys[i];

		if (groups->capacity < capacity)
		{
			key->values = bhj_resize(key->values, capacity * sizeof(Datum), groups->memory);
			key->nulls = bhj_resize(key->nulls, capacity * sizeof(bool), groups->memory);
		}
		bhj_foreach_row(row, selection)
		{
			bool isnull = bhj_is_null(vectors[i], row);

			key->values[numbers[row]] =
				isnull ? 0 : keep_value(groups, vectors[i].values[row], key->type);
			key->nulls[numbers[row]] = isnull;
			key->any_null |= isnull;
		}
	}
	groups->capacity = capacity;
}

BhjGroups *
bhj_groups_create(int nkeys, const int *columns, const BhjType *types, Size memory_limit)
{
	BhjGroups *groups = palloc0(sizeof(BhjGroups));

	groups->nkeys = nkeys;
	groups->keys = palloc0(nkeys * sizeof(Key));
	groups->vectors = palloc(nkeys * sizeof(BhjVector));
	groups->store =
		(BhjKeyStore){nkeys, palloc(nkeys * sizeof(BhjKey)), load_keys, save_keys, groups};
	groups->memory = groups->map.memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj groups", ALLOCSET_DEFAULT_MINSIZE,
							  ALLOCSET_DEFAULT_INITSIZE, (Size) 32 * 1024);
	groups->max_array_size = Min((double) memory_limit / 4 / sizeof(uint32), MAX_ARRAY_SIZE);
	for (int i = 0; i < nkeys; i++)
	{
		groups->keys[i] = (Key){columns[i], types[i]};
		bhj_key_init_identity(&groups->store.keys[i], types[i]);
	}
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
		Key *key = &groups->keys[i];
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
widen_range(Key *key, BhjVector vector, BhjSelection selection)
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
		Key *key = &groups->keys[i];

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
add_to_indexes(Key key, const BhjBatch *batch, uint32 *indexes, bool first)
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
	bool inside = add_to_indexes(groups->keys[0], batch, indexes, true);

	for (int i = 1; i < groups->nkeys && inside; i++)
		inside = add_to_indexes(groups->keys[i], batch, indexes, false);
	return inside;
}

/* Finds each row's place in the array, if the array can serve this batch. */
static bool
index_array(BhjGroups *groups, const BhjBatch *batch, uint32 *indexes)
{
	if (!follow_dictionaries(groups, batch))
		return false;
	groups->rows_seen += batch->selection.count;
	if (groups->array != NULL && compute_indexes(groups, batch, indexes))
		return true;
	drop_array(groups);
	return create_array(groups, batch) && compute_indexes(groups, batch, indexes);
}

static void
find_by_hash(BhjGroups *groups, const BhjBatch *batch, BhjSelection selection, uint32 *numbers)
{
	for (int i = 0; i < groups->nkeys; i++)
		groups->vectors[i] = bhj_batch_vector(batch, groups->keys[i].column);
	bhj_keymap_insert(&groups->map, &groups->store, groups->vectors, selection, numbers);
}

/* Gives each selected row its group's number, making new groups as needed. */
void
bhj_groups_find(BhjGroups *groups, const BhjBatch *batch, uint32 *numbers)
{
	BhjSelection selection = batch->selection;
	uint32 indexes[BHJ_BATCH_ROWS];
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection unknown = {rows, 0};
	uint32 *array;
	uint32 seen = 0;

	if (!index_array(groups, batch, indexes))
	{
		find_by_hash(groups, batch, selection, numbers);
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
	find_by_hash(groups, batch, unknown, numbers);
	bhj_foreach_row(row, unknown)
		array[indexes[row]] = numbers[row];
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

Datum
bhj_group_key(const BhjGroups *groups, uint32 group, int key, bool *isnull)
{
	*isnull = groups->keys[key].nulls[group];
	return groups->keys[key].values[group];
}

void
bhj_groups_clear(BhjGroups *groups)
{
	MemoryContextReset(groups->memory);
	groups->map = (BhjKeyMap){.memory = groups->memory};
	groups->capacity = 0;
	groups->pack_free = 0;
	groups->array = NULL;
	for (int i = 0; i < groups->nkeys; i++)
		groups->keys[i] = (Key){groups->keys[i].column, groups->keys[i].type};
}
