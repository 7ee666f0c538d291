/*
 * keymap.c
 *	  Numbers distinct keys 0, 1, 2 ..., a batch at a time.
 *
 * A lookup goes in rounds: find a candidate for every row by its hash alone, compare all of the
 * candidates a column at a time, and go on with the few rows that differ.  Each step is a short
 * loop whose cache misses overlap, which simplehash.h's lookup of one key cannot offer.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"

#include "batch/keymap.h"

/* A small table can afford to be sparse, which makes a miss on the first slot predictable. */
#define SMALL_SLOT_COUNT 4096
#define SMALL_SLOTS_PER_KEY 8

#define MIN_CAPACITY 16
#define PREFETCH_DISTANCE 16

uint32
bhj_slot_count(uint32 nkeys)
{
	uint32 sparse = Min(nkeys, SMALL_SLOT_COUNT / SMALL_SLOTS_PER_KEY) * SMALL_SLOTS_PER_KEY;

	return Max(nkeys * 2 + nkeys / 2, sparse) + 1;
}

BhjSlots
bhj_slots(uint32 *memory, uint32 nkeys)
{
	return (BhjSlots){memory, bhj_slot_count(nkeys), pg_leftmost_one_pos32(nkeys | 1) + 1};
}

/* The hash's high bits choose the slot, and its low bits are the ones kept in it. */
static inline uint32
home_slot(BhjSlots slots, uint32 hash)
{
	return (uint32) (((uint64) hash * slots.count) >> 32);
}

static inline uint32
next_slot(BhjSlots slots, uint32 position)
{
	return position + 1 == slots.count ? 0 : position + 1;
}

static inline uint32
slot_value(BhjSlots slots, uint32 hash, uint32 number)
{
	return hash << slots.number_bits | (number + 1);
}

/* Moves the candidates whose keys differ from the stored ones to the returned selection. */
static BhjSelection
find_mismatches(const BhjKeyStore *store, const BhjVector *vectors, const uint32 *numbers,
				BhjSelection candidates, BhjRow *rows)
{
	BhjSelection mismatches = {rows, 0};
	Datum values[BHJ_BATCH_ROWS];
	bool nulls[BHJ_BATCH_ROWS];
	bool differ[BHJ_BATCH_ROWS];

	for (int i = 0; i < store->nkeys && candidates.count > 0; i++)
	{
		BhjVector stored =
			store->load(store->arg, i, numbers, candidates, (BhjVector){values, nulls});
		BhjSelection equal = {candidates.rows, 0};

		if (bhj_key_compare(&store->keys[i], vectors[i], stored, candidates, differ) == 0)
			continue;
		bhj_foreach_row(row, candidates)
		{
			bhj_select_if(&mismatches, row, differ[row]);
			bhj_select_if(&equal, row, !differ[row]);
		}
		candidates = equal;
	}
	return mismatches;
}

/* Looks keys up, and if there is a map, adds those that are new. */
static pg_attribute_always_inline void
look_up(BhjSlots slots, BhjKeyMap *map, const BhjKeyStore *store, const BhjVector *vectors,
		BhjSelection pending, uint32 *numbers)
{
	uint32 number_mask = ((uint32) 1 << slots.number_bits) - 1;
	uint32 hashes[BHJ_BATCH_ROWS];
	uint32 positions[BHJ_BATCH_ROWS];
	BhjRow pending_rows[BHJ_BATCH_ROWS];
	BhjRow candidate_rows[BHJ_BATCH_ROWS];
	BhjRow added_rows[BHJ_BATCH_ROWS];

	bhj_keys_hash(store->keys, store->nkeys, vectors, pending, hashes);
	bhj_foreach_row(row, pending)
	{
		positions[row] = home_slot(slots, hashes[row]);
		bhj_prefetch(&slots.slots[positions[row]]);
	}

	while (pending.count > 0)
	{
		BhjSelection candidates = {candidate_rows, 0};
		BhjSelection added = {added_rows, 0};

		CHECK_FOR_INTERRUPTS();

		/* Rows that meet another key's slot go round again, which is cheaper than a branch. */
		while (pending.count > 0)
		{
			BhjSelection collided = {pending_rows, 0};

			bhj_foreach_row(row, pending)
			{
				uint32 position = positions[row];
				uint32 slot = slots.slots[position];
				bool used = slot != 0;
				bool alike = (slot ^ hashes[row] << slots.number_bits) <= number_mask;

				numbers[row] = (slot & number_mask) - 1;
				positions[row] = next_slot(slots, position);
				bhj_select_if(&candidates, row, used & alike);
				bhj_select_if(&collided, row, used & !alike);
				if (map != NULL && !used)
				{
					numbers[row] = map->nkeys++;
					map->hashes[numbers[row]] = hashes[row];
					slots.slots[position] = slot_value(slots, hashes[row], numbers[row]);
					bhj_select_if(&added, row, true);
				}
			}
			pending = collided;
		}

		if (added.count > 0)
			store->save(store->arg, vectors, numbers, added);
		pending = find_mismatches(store, vectors, numbers, candidates, pending_rows);
	}
}

/* Gives each selected row its key's number, or BHJ_NO_KEY. */
void
bhj_slots_find(BhjSlots slots, const BhjKeyStore *store, const BhjVector *vectors,
			   BhjSelection selection, uint32 *numbers)
{
	look_up(slots, NULL, store, vectors, selection, numbers);
}

/* Gives each selected row its key's number, a new one if need be. */
void
bhj_keymap_insert(BhjKeyMap *map, const BhjKeyStore *store, const BhjVector *vectors,
				  BhjSelection selection, uint32 *numbers)
{
	uint32 needed = map->nkeys + selection.count;

	if (needed > map->capacity)
		bhj_keymap_reserve(map, Max(Max(needed, MIN_CAPACITY), map->capacity * 2));
	look_up(map->slots, map, store, vectors, selection, numbers);
}

void
bhj_keymap_fill_slots(const BhjKeyMap *map, BhjSlots slots)
{
	const uint32 *hashes = map->hashes;
	uint32 nkeys = map->nkeys;

	memset(slots.slots, 0, slots.count * sizeof(uint32));
	for (uint32 number = 0; number < nkeys; number++)
	{
		uint32 position = home_slot(slots, hashes[number]);

		if (number + PREFETCH_DISTANCE < nkeys)
			bhj_prefetch(&slots.slots[home_slot(slots, hashes[number + PREFETCH_DISTANCE])]);
		while (slots.slots[position] != 0)
			position = next_slot(slots, position);
		slots.slots[position] = slot_value(slots, hashes[number], number);
		CHECK_FOR_INTERRUPTS();
	}
}

/* Frees the slots.  After this the map can only fill others, grow or be cleared. */
void
bhj_keymap_freeze(BhjKeyMap *map)
{
	if (map->slots.slots != NULL)
		pfree(map->slots.slots);
	map->slots = (BhjSlots){0};
}

void
bhj_keymap_reserve(BhjKeyMap *map, uint32 capacity)
{
	Assert(capacity >= map->nkeys && capacity <= BHJ_MAX_KEYS);
	bhj_keymap_freeze(map);
	map->capacity = capacity;
	map->hashes = bhj_resize(map->hashes, capacity * sizeof(uint32), map->memory);
	map->slots = bhj_slots(
		MemoryContextAllocHuge(map->memory, bhj_slot_count(capacity) * sizeof(uint32)), capacity);
	bhj_keymap_fill_slots(map, map->slots);
}

void
bhj_keymap_clear(BhjKeyMap *map)
{
	bhj_keymap_freeze(map);
	if (map->hashes != NULL)
		pfree(map->hashes);
	*map = (BhjKeyMap){.memory = map->memory};
}
