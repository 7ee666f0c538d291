/*
 * pending.c
 *	  Refuses every join, until the code that makes bhj's paths exists.
 */
#include "postgres.h"

#include "planner/planner.h"

BhjJoinOffer
bhj_join_paths(const BhjJoinRequest *request)
{
	return (BhjJoinOffer){NULL, NULL, "broadcast joins are not implemented"};
}

bool
bhj_is_join_path(const Path *path)
{
	return false;
}

void
bhj_add_aggregate_paths(PlannerInfo *root, RelOptInfo *input_rel, RelOptInfo *grouped_rel,
						GroupPathExtraData *extra)
{
}

int
bhj_finish_plan(PlannedStmt *stmt)
{
	return 0;
}
