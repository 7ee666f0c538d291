/*
 * finish.h
 *	  Tells bhj's nodes what can be known only from the whole, finished plan.
 */
#ifndef BHJ_FINISH_H
#define BHJ_FINISH_H

#include "nodes/plannodes.h"

/* The broadcast hash joins in a plan. */
typedef struct BhjJoinCounts
{
	int all;
	int null_aware;
} BhjJoinCounts;

/* The last step for a statement in which a bhj path was offered. */
extern BhjJoinCounts bhj_finish_plan(PlannedStmt *stmt);

/* reuse.c */
extern void bhj_assign_reuse_ids(const PlannedStmt *stmt, List *exchanges);

/* sort_bound.c */
extern void bhj_pass_sort_bound(const Limit *limit);

#endif
