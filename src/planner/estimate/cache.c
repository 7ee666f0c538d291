/*
 * cache.c
 *	  Keeps what the estimator has found out until the statement is planned.
 *
 * The planner's structures have no room for an extension's notes, so the caches are listed here.
 * There can be several, as an estimate may call a function that plans a statement of its own.  Each
 * lies in the planner's own memory, not in the current context, which GEQO resets; and for that
 * reason it says nothing of join relations.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "miscadmin.h"

#include "planner/estimate/internal.h"

/* Of expressions and subqueries.  This many take a small part of the default max_stack_depth. */
#define MAX_DEPTH 200

typedef struct StatementCache
{
	dlist_node link;
	PlannerGlobal *glob;
	List *queries;
	int depth;
	MemoryContextCallback callback;
} StatementCache;

/* The newest first. */
static dlist_head statements = DLIST_STATIC_INIT(statements);

static void
forget(void *cache)
{
	dlist_delete(&((StatementCache *) cache)->link);
}

static StatementCache *
statement_cache(PlannerInfo *root)
{
	StatementCache *cache;
	dlist_iter iterator;

	dlist_foreach(iterator, &statements)
	{
		cache = dlist_container(StatementCache, link, iterator.cur);
		if (cache->glob == root->glob)
			return cache;
	}

	cache = MemoryContextAllocZero(root->planner_cxt, sizeof(StatementCache));
	cache->glob = root->glob;
	cache->callback = (MemoryContextCallback){.func = forget, .arg = cache};
	MemoryContextRegisterResetCallback(root->planner_cxt, &cache->callback);
	dlist_push_head(&statements, &cache->link);
	return cache;
}

/* Whatever is added to the result must be allocated in root->planner_cxt. */
BhjQueryCache *
bhj_query_cache(PlannerInfo *root)
{
	StatementCache *current = statement_cache(root);
	MemoryContext caller;
	BhjQueryCache *query;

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

/*
 * Core plans a chain of CTEs one by one, whereas an estimate follows a column through all of them
 * at once, and could run out of stack.  Returns false if it must go no deeper.
 */
bool
bhj_descend(PlannerInfo *root)
{
	StatementCache *cache = statement_cache(root);

	check_stack_depth();
	if (cache->depth == MAX_DEPTH)
		return false;
	cache->depth++;
	return true;
}

void
bhj_ascend(PlannerInfo *root)
{
	statement_cache(root)->depth--;
}
