/*
 * scan_plan.h
 *	  Turns the sequential scans that feed a bhj node into BatchScans.
 */
#ifndef BHJ_SCAN_PLAN_H
#define BHJ_SCAN_PLAN_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

extern List *bhj_input_paths(PlannerInfo *root, RelOptInfo *rel, bool partial);
extern Plan *bhj_plan_batch_input(PlannerInfo *root, Plan *plan, const Path *path);

#endif
