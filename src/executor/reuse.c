/*
 * reuse.c
 *	  Lets the identical exchanges of one running statement find each other.
 */
#include "postgres.h"

#include "lib/ilist.h"

#include "executor/exchange.h"

typedef struct Entry
{
	dlist_node link;
	MemoryContextCallback callback;
	const EState *estate;
	int reuse_id;
	BhjBroadcast broadcast;
} Entry;

static dlist_head entries = DLIST_STATIC_INIT(entries);

static void
remove_entry(void *arg)
{
	dlist_delete(&((Entry *) arg)->link);
}

BhjBroadcast *
bhj_broadcast_for(EState *estate, int reuse_id)
{
	dlist_iter iter;
	Entry *entry;

	if (reuse_id == 0)
		return MemoryContextAllocZero(estate->es_query_cxt, sizeof(BhjBroadcast));

	dlist_foreach(iter, &entries)
	{
		entry = dlist_container(Entry, link, iter.cur);
		if (entry->estate == estate && entry->reuse_id == reuse_id)
			return &entry->broadcast;
	}

	entry = MemoryContextAllocZero(estate->es_query_cxt, sizeof(Entry));
	entry->estate = estate;
	entry->reuse_id = reuse_id;
	entry->callback = (MemoryContextCallback){remove_entry, entry};
	MemoryContextRegisterResetCallback(estate->es_query_cxt, &entry->callback);
	dlist_push_head(&entries, &entry->link);
	return &entry->broadcast;
}

/* Takes over the caller's reference to the table, which may be NULL. */
void
bhj_broadcast_replace(BhjBroadcast *broadcast, BhjTable *table)
{
	bhj_table_release(broadcast->table);
	broadcast->table = table;
}
