/*
 * batch_source.c
 *	  Tells which paths will give batches to a bhj parent.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "parser/parsetree.h"
#include "utils/rel.h"

#include "planner/batch_source.h"
#include "planner/join_path.h"

bool
bhj_is_heap_scan(PlannerInfo *root, Index relid)
{
	Relation relation = table_open(planner_rt_fetch(relid, root)->relid, NoLock);
	bool is_heap = relation->rd_tableam == GetHeapamTableAmRoutine();

	table_close(relation, NoLock);
	return is_heap;
}

/* Is this a branch of a UNION ALL, which core planned as a subquery but need only pass on? */
bool
bhj_is_plain_branch(PlannerInfo *root, const RelOptInfo *rel)
{
	return rel->reloptkind == RELOPT_OTHER_MEMBER_REL && rel->rtekind == RTE_SUBQUERY &&
		   rel->baserestrictinfo == NIL && !planner_rt_fetch(rel->relid, root)->security_barrier;
}

/*
 * Returns the scan or join that would make the path's batches, and sets root to its query level.
 * Returns NULL if the path gives rows.
 */
const Path *
bhj_batch_source(PlannerInfo **root, const Path *path)
{
	if (IsA(path, SubqueryScanPath) && bhj_is_plain_branch(*root, path->parent))
	{
		*root = path->parent->subroot;
		path = ((const SubqueryScanPath *) path)->subpath;
	}
	if (IsA(path, ProjectionPath))
		path = ((const ProjectionPath *) path)->subpath;

	if (path->pathtype == T_SeqScan)
		return bhj_is_heap_scan(*root, path->parent->relid) ? path : NULL;
	return bhj_is_join_path(path) ? path : NULL;
}
