/*
 * accumulator.h
 *	  The states of one aggregate, for all groups.
 */
#ifndef BHJ_ACCUMULATOR_H
#define BHJ_ACCUMULATOR_H

#include "batch/expr.h"

typedef struct BhjAccumulator BhjAccumulator;

extern bool bhj_aggregate_has_loop(const Aggref *aggref);
extern BhjAccumulator *bhj_accumulator_create(BhjExprScope *scope, Aggref *aggref, List *inputs,
											  ExprContext *states);
extern void bhj_accumulator_share(BhjAccumulator *self, const Aggref *aggref);
extern void bhj_accumulator_count_distinct(BhjAccumulator *self, bool grouped, Size memory_limit,
										   uint64 *disk_bytes);
extern void bhj_accumulator_reserve(BhjAccumulator *self, uint32 old_groups, uint32 groups);
extern void bhj_accumulate(BhjAccumulator *self, const BhjBatch *batch, BhjSelection selection,
						   const uint32 *groups);
extern void bhj_accumulator_settle(BhjAccumulator *self);
extern NullableDatum bhj_accumulator_state(BhjAccumulator *self, uint32 group);
extern void bhj_accumulator_reset(BhjAccumulator *self);

#endif
