/*
 * cursor.c
 *	  What a cursor can do only if its plan has the right shape.
 *
 * Applications rely on both of these without having asked for them, so a change of plan must not
 * take them away.  DECLARE and PL/pgSQL's cursors are known by CURSOR_OPT_FAST_PLAN.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/parsenodes.h"

#include "planner/children.h"
#include "planner/cursor.h"

/* Is it left to the plan whether the cursor can be read backwards? */
bool
bhj_cursor_may_scroll(int cursor_options)
{
	return (cursor_options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL | CURSOR_OPT_NO_SCROLL)) ==
		   CURSOR_OPT_FAST_PLAN;
}

/* Follows the nodes that core's search_plan_tree does. */
static bool
shows_current_row(const Plan *plan)
{
	ListCell *cell;

	check_stack_depth();
	switch (nodeTag(plan))
	{
		case T_BitmapHeapScan:
		case T_CustomScan:
		case T_ForeignScan:
		case T_IndexOnlyScan:
		case T_IndexScan:
		case T_SampleScan:
		case T_SeqScan:
		case T_TidRangeScan:
		case T_TidScan:
			return ((const Scan *) plan)->scanrelid > 0;
		case T_Append:
		case T_Limit:
		case T_Result:
		case T_SubqueryScan:
			foreach(cell, bhj_plan_children(plan))
			{
				if (shows_current_row(lfirst(cell)))
					return true;
			}
			return false;
		default:
			return false;
	}
}

/* Would WHERE CURRENT OF work on it, even without FOR UPDATE? */
bool
bhj_cursor_is_updatable(int cursor_options, const PlannedStmt *stmt)
{
	return (cursor_options & CURSOR_OPT_FAST_PLAN) && shows_current_row(stmt->planTree);
}
