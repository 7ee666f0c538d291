/*
 * grouping.h
 *	  Keeps any number of groups within a memory limit, by taking them in passes.
 */
#ifndef BHJ_GROUPING_H
#define BHJ_GROUPING_H

#include "batch/groups.h"
#include "table/partition.h"
#include "table/reader.h"

typedef struct BhjGrouping
{
	BhjGroups *groups;
	Size memory_limit;
	MemoryContext states; /* the user's memory for these groups, which counts too; or NULL */
	uint64 *disk_bytes;	  /* the user's counter */

	MemoryContext memory;
	BhjTableSpec row_spec;
	BhjVector *vectors;
	BhjPartitioner *overflow; /* once this pass is full */
	List *runs;				  /* a stack; in a later pass, the last is being read */
	int level;				  /* how often this pass's rows have been split */
	BhjReader *reader;
} BhjGrouping;

extern void bhj_init_group_key(BhjKey *key, const SortGroupClause *clause, const Node *expr);
extern BhjGrouping *bhj_grouping_create(const BhjGroupSpec *spec, int ncolumns, BhjType *types,
										Size memory_limit, uint64 *disk_bytes);
extern bool bhj_grouping_make_room(BhjGrouping *grouping);
extern BhjSelection bhj_grouping_add(BhjGrouping *grouping, const BhjBatch *batch, uint32 *numbers,
									 BhjRow *rows);
extern bool bhj_grouping_next_pass(BhjGrouping *grouping);
extern const BhjBatch *bhj_grouping_read(BhjGrouping *grouping);
extern void bhj_grouping_reset(BhjGrouping *grouping);

#endif
