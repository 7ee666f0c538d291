/*
 * groups.h
 *	  Numbers the groups of an aggregation.
 */
#ifndef BHJ_GROUPS_H
#define BHJ_GROUPS_H

#include "batch/keymap.h"

/* The columns that a group keeps: its keys, and then others, as its first row had them. */
typedef struct BhjGroupSpec
{
	int ncolumns;
	int *columns; /* their places in a batch */
	int nkeys;
	BhjKey *keys;
} BhjGroupSpec;

typedef struct BhjGroups BhjGroups;

extern BhjGroups *bhj_groups_create(const BhjGroupSpec *spec, const BhjType *batch_types,
									Size memory_limit);
extern void bhj_groups_find(BhjGroups *groups, const BhjBatch *batch, bool may_add,
							uint32 *numbers);
extern void bhj_groups_hash(BhjGroups *groups, const BhjBatch *batch, BhjSelection selection,
							uint32 *hashes);
extern uint32 bhj_groups_count(const BhjGroups *groups);
extern void bhj_groups_reserve(BhjGroups *groups, uint32 capacity);
extern uint32 bhj_groups_capacity(const BhjGroups *groups);
extern Size bhj_groups_bytes(const BhjGroups *groups);
extern Datum bhj_group_value(const BhjGroups *groups, uint32 group, int column, bool *isnull);
extern void bhj_groups_clear(BhjGroups *groups);

#endif
