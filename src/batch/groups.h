/*
 * groups.h
 *	  Numbers the groups of a partial aggregation.
 */
#ifndef BHJ_GROUPS_H
#define BHJ_GROUPS_H

#include "batch/keymap.h"

typedef struct BhjGroups BhjGroups;

extern BhjGroups *bhj_groups_create(int nkeys, const int *columns, const BhjType *types,
									Size memory_limit);
extern void bhj_groups_find(BhjGroups *groups, const BhjBatch *batch, uint32 *numbers);
extern uint32 bhj_groups_count(const BhjGroups *groups);
extern void bhj_groups_reserve(BhjGroups *groups, uint32 capacity);
extern uint32 bhj_groups_capacity(const BhjGroups *groups);
extern Size bhj_groups_bytes(const BhjGroups *groups);
extern Datum bhj_group_key(const BhjGroups *groups, uint32 group, int key, bool *isnull);
extern void bhj_groups_clear(BhjGroups *groups);

#endif
