/*
 * scan_filter.h
 *	  The filters of a BatchScan that cannot fail, and so may run in any order.
 */
#ifndef BHJ_SCAN_FILTER_H
#define BHJ_SCAN_FILTER_H

#include "executor/producer.h"

typedef struct BhjScanFilter
{
	BhjExpr *qual;		/* either this */
	BhjKeyFilter *keys; /* or these */
	const int *key_columns;
	BhjVector *key_vectors;

	int cost;
	double rows_in; /* recently */
	double rows_out;
	bool dropped;
} BhjScanFilter;

/* Zeroed, it is empty. */
typedef struct BhjScanFilters
{
	List *filters;
	uint64 batches;
} BhjScanFilters;

extern void bhj_scan_filters_add_qual(BhjScanFilters *filters, BhjExpr *qual, Expr *source,
									  TupleDesc desc);
extern void bhj_scan_filters_add_keys(BhjScanFilters *filters, BhjKeyFilter *keys,
									  const int *columns, TupleDesc desc);
extern void bhj_scan_filters_apply(BhjScanFilters *filters, BhjBatch *batch, PlanState *node);

#endif
