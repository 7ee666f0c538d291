/*
 * likely_groups.h
 *	  How many groups a BatchAggregate is likely to find.
 */
#ifndef BHJ_LIKELY_GROUPS_H
#define BHJ_LIKELY_GROUPS_H

#include "planner/aggregation.h"

extern double bhj_likely_groups(PlannerInfo *root, const BhjAggregation *aggregation,
								Expr *further_key, double rows);

#endif
