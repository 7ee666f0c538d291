/*
 * prune.h
 *	  Tells whether a partition can hold any of a join's build keys.
 */
#ifndef BHJ_PRUNE_H
#define BHJ_PRUNE_H

#include "executor/producer.h"

/* The joins whose keys may rule out one scan.  Zeroed, it has none. */
typedef struct BhjPruner
{
	List *sources;
} BhjPruner;

extern void bhj_pruner_add(BhjPruner *pruner, ScanState *scan, BhjKeyFilter *filter,
						   const int *columns);
extern bool bhj_pruner_rules_out(BhjPruner *pruner, ScanState *scan);
extern void bhj_pruner_rescan(BhjPruner *pruner);

#endif
