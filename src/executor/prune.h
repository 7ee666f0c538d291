/*
 * prune.h
 *	  Skips the partitions that can hold none of a join's build keys.
 */
#ifndef BHJ_PRUNE_H
#define BHJ_PRUNE_H

#include "executor/producer.h"

/* prune.c */

/* The joins whose keys may rule out one scan. */
typedef struct BhjPruner
{
	ScanState *scan;
	List *sources;
} BhjPruner;

extern void bhj_pruner_add(BhjPruner *pruner, BhjKeyFilter *filter, const int *columns);
extern bool bhj_pruner_rules_out(BhjPruner *pruner);
extern void bhj_pruner_rescan(BhjPruner *pruner);

/* prune_stock.c */

/* Those of an Append's children that are core's scans of partitions.  Zeroed, it has none. */
typedef struct BhjStockScans
{
	List *scans;
	List *filters;
	int nactive; /* how many of the filters were, when the scans were last looked at */
} BhjStockScans;

extern void bhj_stock_scans_add(BhjStockScans *stock, PlanState *node);
extern void bhj_stock_scans_add_key_filter(BhjStockScans *stock, BhjKeyFilter *filter,
										   const int *columns);
extern void bhj_stock_scans_prune(BhjStockScans *stock);
extern void bhj_stock_scans_rescan(BhjStockScans *stock);

#endif
