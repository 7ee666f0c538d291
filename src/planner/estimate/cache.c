/*
 * cache.c
 *	  Keeps what the estimator has found out until the statement is planned.
 *
 * The planner's structures have no room for an extension's notes, so there is one cache, which
 * belongs to the statement that used it last.  It lies in the planner's own memory, not in the
 * current context, which GEQO resets; and for that reason it says nothing of join relations.
 */
#include "postgres.h"

#include "planner/estimate/internal.h"

typedef struct StatementCache
{
	PlannerGlobal *glob;
	List *queries;
	MemoryContextCallback callback;
} StatementCache;

static StatementCache *current;

static void
forget(void *cache)
{
	if (current == cache)
		current = NULL;
}

/* Whatever is added to the result must be allocated in root->planner_cxt. */
BhjQueryCache *
bhj_query_cache(PlannerInfo *root)
{
	MemoryContext caller;
	BhjQueryCache *query;

	if (current == NULL || current->glob != root->glob)
	{
		current = MemoryContextAllocZero(root->planner_cxt, sizeof(StatementCache));
		current->glob = root->glob;
		current->callback = (MemoryContextCallback){.func = forget, .arg = current};
		MemoryContextRegisterResetCallback(root->planner_cxt, &current->callback);
	}

	for (int i = list_length(current->queries) - 1; i >= 0; i--)
	{
		query = list_nth(current->queries, i);
		if (query->root == root)
			return query;
	}

	caller = MemoryContextSwitchTo(root->planner_cxt);
	query =
		palloc0(offsetof(BhjQueryCache, rels) + root->simple_rel_array_size * sizeof(BhjRelCache));
	query->root = root;
	current->queries = lappend(current->queries, query);
	MemoryContextSwitchTo(caller);
	return query;
}
