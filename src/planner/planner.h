/*
 * planner.h
 *	  What the planner hooks ask of the code that makes bhj's paths and plans.
 */
#ifndef BHJ_PLANNER_H
#define BHJ_PLANNER_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

/* Why a broadcast is being considered. */
typedef enum BhjDemand
{
	BHJ_BY_COST, /* only within the threshold, and if it may win */
	BHJ_FORCED,	 /* bhj.force: wherever it is legal */
	BHJ_HINTED	 /* wherever it is legal, up to bhj.max_broadcast_size */
} BhjDemand;

/* The arguments of set_join_pathlist_hook.  The inner side is the one to broadcast. */
typedef struct BhjJoinRequest
{
	PlannerInfo *root;
	RelOptInfo *joinrel;
	RelOptInfo *outerrel;
	RelOptInfo *innerrel;
	JoinType jointype;
	JoinPathExtraData *extra;
	BhjDemand demand;
} BhjJoinRequest;

/* CustomPaths that the caller may add to the join relation.  Either may be NULL. */
typedef struct BhjJoinOffer
{
	Path *serial;
	Path *partial;
	const char *refusal; /* if both are: why, as a lower-case phrase */
} BhjJoinOffer;

extern BhjJoinOffer bhj_join_paths(const BhjJoinRequest *request);
extern bool bhj_is_join_path(const Path *path);

/* For create_upper_paths_hook at UPPERREL_GROUP_AGG. */
extern void bhj_add_aggregate_paths(PlannerInfo *root, RelOptInfo *input_rel,
									RelOptInfo *grouped_rel, GroupPathExtraData *extra);

/* The broadcast hash joins in a plan. */
typedef struct BhjJoinCounts
{
	int all;
	int null_aware;
} BhjJoinCounts;

/* The last step for a statement in which a bhj path was offered. */
extern BhjJoinCounts bhj_finish_plan(PlannedStmt *stmt);

#endif
