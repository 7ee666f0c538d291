/*
 * top_n.h
 *	  Drops the rows that ORDER BY ... LIMIT will not keep.
 */
#ifndef BHJ_TOP_N_H
#define BHJ_TOP_N_H

#include "batch/batch.h"

/* The first key of a sort, and how many of the sorted rows are read. */
typedef struct BhjSortBound
{
	int count; /* 0 if there is no such sort */
	int column;
	Oid type;
	Oid opno;
	Oid collation;
	bool nulls_first;
} BhjSortBound;

typedef struct BhjTopN BhjTopN;

extern BhjTopN *bhj_top_n_create(BhjSortBound bound);
extern int bhj_top_n_filter(BhjTopN *top, BhjBatch *batch);
extern void bhj_top_n_reset(BhjTopN *top);

#endif
