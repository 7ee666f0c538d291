/*
 * cost.h
 *	  What bhj's nodes cost, in core's units.
 */
#ifndef BHJ_COST_H
#define BHJ_COST_H

#include "planner/aggregation.h"
#include "planner/join.h"

extern Cost bhj_input_cost(PlannerInfo *root, const Path *path);
extern Path *bhj_cheapest_input(PlannerInfo *root, List *paths, bool parallel_safe, Cost *cost);
extern Cost bhj_least_join_cost(const BhjJoinRequest *request, const Path *probe, Cost probe_cost,
								Cost build_cost);
extern Cost bhj_build_cost(const BhjJoin *join, const Path *child, Cost child_cost);
extern void bhj_cost_join(const BhjJoinRequest *request, BhjJoinPath *path, Cost probe_cost,
						  bool partitioned);
extern void bhj_cost_aggregate(PlannerInfo *root, BhjAggregatePath *aggregate);

#endif
