/*
 * keymap.h
 *	  Numbers distinct keys 0, 1, 2 ..., a batch at a time.
 *
 * This is the hash table under the join index, the dictionaries and the groups.  It holds only
 * numbers; the keys stay with the user, which hands them back for comparison.
 */
#ifndef BHJ_KEYMAP_H
#define BHJ_KEYMAP_H

#include "batch/key.h"

#define BHJ_NO_KEY PG_UINT32_MAX
#define BHJ_MAX_KEYS ((uint32) 1 << 30)

/* Open addressing.  A slot is 0, or a key's number + 1 with spare bits of its hash above that. */
typedef struct BhjSlots
{
	uint32 *slots;
	uint32 count;
	int number_bits;
} BhjSlots;

typedef struct BhjKeyStore
{
	int nkeys;
	BhjKey *keys;

	/* Returns one column of the keys that have the given numbers, in space if it needs any. */
	BhjVector (*load)(void *arg, int key, const uint32 *numbers, BhjSelection selection,
					  BhjVector space);

	/* Keeps the selected rows as new keys.  Their numbers ascend by one. */
	void (*save)(void *arg, const BhjVector *vectors, const uint32 *numbers,
				 BhjSelection selection);
	void *arg;
} BhjKeyStore;

/* A map that grows.  Zeroed, with memory set, it is empty. */
typedef struct BhjKeyMap
{
	MemoryContext memory;
	uint32 nkeys;
	uint32 capacity;
	uint32 *hashes; /* by number, for growing */
	BhjSlots slots;
} BhjKeyMap;

extern uint32 bhj_slot_count(uint32 nkeys);
extern BhjSlots bhj_slots(uint32 *memory, uint32 nkeys);
extern void bhj_slots_find(BhjSlots slots, const BhjKeyStore *store, const BhjVector *vectors,
						   BhjSelection selection, uint32 *numbers);

extern void bhj_keymap_reserve(BhjKeyMap *map, uint32 capacity);
extern void bhj_keymap_insert(BhjKeyMap *map, const BhjKeyStore *store, const BhjVector *vectors,
							  BhjSelection selection, uint32 *numbers);
extern void bhj_keymap_freeze(BhjKeyMap *map);
extern void bhj_keymap_fill_slots(const BhjKeyMap *map, BhjSlots slots);
extern void bhj_keymap_clear(BhjKeyMap *map);

#endif
