/*
 * distinct.h
 *	  Finds the different values that an aggregate's argument has in each group.
 */
#ifndef BHJ_DISTINCT_H
#define BHJ_DISTINCT_H

#include "batch/expr.h"
#include "batch/keymap.h"

typedef struct BhjDistinct BhjDistinct;

extern BhjDistinct *bhj_distinct_create(const Aggref *aggref, BhjExpr *argument, bool grouped,
										Size memory_limit, uint64 *disk_bytes);
extern void bhj_distinct_add(BhjDistinct *self, const BhjBatch *batch, BhjSelection selection,
							 const uint32 *groups);
extern uint32 bhj_distinct_next(BhjDistinct *self);
extern void bhj_distinct_reset(BhjDistinct *self);

#endif
