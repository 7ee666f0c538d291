/*
 * children.c
 *	  The inputs of a path or of a plan, for which core has no walker.
 */
#include "postgres.h"

#include "compat.h"
#include "planner/children.h"

/* For a read-only query.  Those of a SubqueryScanPath belong to its relation's subroot. */
List *
bhj_path_children(Path *path)
{
	switch (nodeTag(path))
	{
		case T_NestPath:
		case T_MergePath:
		case T_HashPath:
			return list_make2(((JoinPath *) path)->outerjoinpath,
							  ((JoinPath *) path)->innerjoinpath);
		case T_CustomPath:
			return ((CustomPath *) path)->custom_paths;
		case T_AppendPath:
			return ((AppendPath *) path)->subpaths;
		case T_MergeAppendPath:
			return ((MergeAppendPath *) path)->subpaths;
		case T_GatherPath:
			return list_make1(((GatherPath *) path)->subpath);
		case T_GatherMergePath:
			return list_make1(((GatherMergePath *) path)->subpath);
		case T_SortPath:
		case T_IncrementalSortPath:
			return list_make1(((SortPath *) path)->subpath);
		case T_MaterialPath:
			return list_make1(((MaterialPath *) path)->subpath);
		case T_UniquePath:
			return list_make1(((UniquePath *) path)->subpath);
		case T_ProjectionPath:
			return list_make1(((ProjectionPath *) path)->subpath);
		case T_ProjectSetPath:
			return list_make1(((ProjectSetPath *) path)->subpath);
		case T_MemoizePath:
			return list_make1(((MemoizePath *) path)->subpath);
		case T_SubqueryScanPath:
			return list_make1(((SubqueryScanPath *) path)->subpath);
		case T_GroupPath:
			return list_make1(((GroupPath *) path)->subpath);
		case T_UpperUniquePath:
			return list_make1(((UpperUniquePath *) path)->subpath);
		case T_AggPath:
			return list_make1(((AggPath *) path)->subpath);
		case T_GroupingSetsPath:
			return list_make1(((GroupingSetsPath *) path)->subpath);
		case T_WindowAggPath:
			return list_make1(((WindowAggPath *) path)->subpath);
		case T_LimitPath:
			return list_make1(((LimitPath *) path)->subpath);
		case T_SetOpPath:
			return bhj_set_op_inputs((SetOpPath *) path);
		default:
			return NIL;
	}
}

/* InitPlans, SubPlans and the inputs of BitmapAnd and BitmapOr are left out. */
List *
bhj_plan_children(const Plan *plan)
{
	List *children = NIL;

	if (outerPlan(plan) != NULL)
		children = lappend(children, outerPlan(plan));
	if (innerPlan(plan) != NULL)
		children = lappend(children, innerPlan(plan));

	if (IsA(plan, Append))
		return list_concat(children, ((const Append *) plan)->appendplans);
	if (IsA(plan, MergeAppend))
		return list_concat(children, ((const MergeAppend *) plan)->mergeplans);
	if (IsA(plan, CustomScan))
		return list_concat(children, ((const CustomScan *) plan)->custom_plans);
	if (IsA(plan, SubqueryScan))
		return lappend(children, ((const SubqueryScan *) plan)->subplan);
	return children;
}
