/*
 * sets.h
 *	  Presents a batch once for each grouping set.
 */
#ifndef BHJ_SETS_H
#define BHJ_SETS_H

#include "batch/batch.h"

typedef struct BhjSets BhjSets;

extern BhjSets *bhj_sets_create(int ncolumns, int nkeys, const int *key_columns, List *members);
extern const BhjBatch *bhj_set_batch(BhjSets *sets, const BhjBatch *input, int set);

#endif
