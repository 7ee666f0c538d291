/*
 * aggregate.h
 *	  Offers BatchAggregate above a bhj join.
 */
#ifndef BHJ_AGGREGATE_H
#define BHJ_AGGREGATE_H

#include "nodes/pathnodes.h"

/* For create_upper_paths_hook at UPPERREL_GROUP_AGG. */
extern void bhj_add_aggregate_paths(PlannerInfo *root, RelOptInfo *input_rel,
									RelOptInfo *grouped_rel, GroupPathExtraData *extra);

/* Likewise at UPPERREL_DISTINCT. */
extern void bhj_add_distinct_paths(PlannerInfo *root, RelOptInfo *input_rel,
								   RelOptInfo *distinct_rel);

#endif
