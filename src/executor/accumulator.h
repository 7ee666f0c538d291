/*
 * accumulator.h
 *	  The partial states of one aggregate, for all groups.
 */
#ifndef BHJ_ACCUMULATOR_H
#define BHJ_ACCUMULATOR_H

#include "batch/expr.h"

typedef struct BhjAccumulator BhjAccumulator;

extern bool bhj_aggregate_has_loop(const Aggref *aggref);
extern BhjAccumulator *bhj_accumulator_create(BhjExprScope *scope, Aggref *aggref, List *inputs,
											  ExprContext *states);
extern void bhj_accumulator_share(BhjAccumulator *self, const Aggref *aggref);
extern void bhj_accumulator_reserve(BhjAccumulator *self, uint32 old_groups, uint32 groups);
extern void bhj_accumulate(BhjAccumulator *self, const BhjBatch *batch, const uint32 *groups);
extern Datum bhj_accumulator_result(BhjAccumulator *self, uint32 group, bool *isnull);

#endif
