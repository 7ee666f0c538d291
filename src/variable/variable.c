/*
 * variable.c
 *	  This process's copies of built variables: mappings of the shared ones, or private bytes.
 *
 * Mapping a table and faulting its pages in takes longer than a short query does, so a mapping is
 * kept for as long as the directory keeps its segment.  A private copy lasts for one transaction.
 * Neither goes while it has users.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_database.h"
#include "lib/ilist.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "settings.h"
#include "variable/load.h"
#include "variable/variable.h"

typedef struct Copy
{
	dlist_node node;
	MemoryContext memory; /* holds all of this */
	BhjEntryKey key;
	BhjTable *table;
	BhjEntry *entry; /* may be NULL, or have been given to another key */
	bool expired;	 /* for a private copy */
	int users;
} Copy;

uint32 bhj_transaction_epoch = 0;

static dlist_head copies = DLIST_STATIC_INIT(copies);
static object_access_hook_type previous_object_access_hook = NULL;

/* Whether the directory may have versions that this transaction has made. */
static bool opened_uncommitted = false;

/* It needs no lock: a change that it misses is followed by a signal. */
static bool
is_stale(const Copy *copy)
{
	dsm_segment *segment = copy->table->segment;

	return segment != NULL ? copy->entry->segment != dsm_segment_handle(segment) : copy->expired;
}

static void
drop_stale_copies(void)
{
	dlist_mutable_iter iter;

	dlist_foreach_modify(iter, &copies)
	{
		Copy *copy = dlist_container(Copy, node, iter.cur);

		if (copy->users > 0 || !is_stale(copy))
			continue;
		dlist_delete(&copy->node);
		if (copy->table->segment != NULL)
			dsm_detach(copy->table->segment);
		MemoryContextDelete(copy->memory);
	}
}

/* Lets go of the private copies of a relation, or with InvalidOid, of all. */
static void
expire_copies(Oid relation)
{
	dlist_iter iter;

	dlist_foreach(iter, &copies)
	{
		Copy *copy = dlist_container(Copy, node, iter.cur);

		copy->expired |= copy->key.relation == relation || !OidIsValid(relation);
	}
	drop_stale_copies();
}

static Copy *
find_copy(BhjEntryKey key)
{
	dlist_iter iter;

	dlist_foreach(iter, &copies)
	{
		Copy *copy = dlist_container(Copy, node, iter.cur);

		if (bhj_same_entry_key(copy->key, key) && !is_stale(copy))
			return copy;
	}
	return NULL;
}

static Copy *
load_copy(BhjLoad *load)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj variable", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	Copy *copy = palloc(sizeof(Copy));

	expire_copies(load->key.relation);
	bhj_load_variable(load, drop_stale_copies);
	*copy = (Copy){.memory = memory, .key = load->key, .entry = load->entry};
	if (load->segment != NULL)
		copy->table = bhj_table_open_segment(load->segment);
	else if (load->bytes != NULL)
		copy->table = bhj_table_open(load->bytes);
	MemoryContextSwitchTo(caller);

	if (copy->table == NULL)
	{
		MemoryContextDelete(memory);
		return NULL;
	}
	if (load->segment != NULL)
		dsm_pin_mapping(load->segment);
	MemoryContextSetParent(memory, TopMemoryContext);
	dlist_push_head(&copies, &copy->node);
	return copy;
}

static Copy *
get_copy(const BhjVariable *variable, Snapshot snapshot, BhjVersion version)
{
	BhjLoad load = {
		.variable = variable,
		.snapshot = snapshot,
		.version = version,
		.key = {MyDatabaseId, RelationGetRelid(variable->relation), version.id},
	};
	Copy *copy;

	opened_uncommitted |= version.uncommitted;
	bhj_trim_cache();
	copy = find_copy(load.key);
	return copy != NULL ? copy : load_copy(&load);
}

static void
count_use(const Copy *copy)
{
	BhjEntry *entry = copy->entry;

	if (entry == NULL || !bhj_same_entry_key(entry->key, copy->key))
		return;
	pg_atomic_fetch_add_u64(&entry->uses, 1);
	bhj_entry_touch(entry);
}

static void
end_use(void *arg)
{
	Copy *copy = arg;

	if (--copy->users == 0 && is_stale(copy))
		drop_stale_copies();
}

BhjTable *
bhj_variable_open(const BhjVariable *variable, Snapshot snapshot, MemoryContext user)
{
	MemoryContextCallback *callback;
	BhjVersion version;
	Copy *copy;

	if (!variable->is_plain || !IsMVCCSnapshot(snapshot))
		return NULL;

	/*
	 * A serializable reader conflicts with a replacement.  This lock shows a later one that it
	 * does; only a scan of the rows can show one that has already begun.
	 */
	PredicateLockRelation(variable->relation, snapshot);
	version = bhj_variable_version(variable, snapshot);
	if (!version.guarded || (version.changing && IsolationIsSerializable()))
		return NULL;

	callback = MemoryContextAlloc(user, sizeof(MemoryContextCallback));
	copy = get_copy(variable, snapshot, version);
	if (copy == NULL)
		return NULL;
	*callback = (MemoryContextCallback){.func = end_use, .arg = copy};
	MemoryContextRegisterResetCallback(user, callback);
	copy->users++;
	count_use(copy);
	return copy->table;
}

bool
bhj_variable_preload(const BhjVariable *variable, Snapshot snapshot)
{
	BhjVersion version = bhj_variable_version(variable, snapshot);

	return !variable->is_plain || !version.guarded || get_copy(variable, snapshot, version) != NULL;
}

void
bhj_variable_unload(Oid relation)
{
	bhj_directory_unload(relation);
	expire_copies(relation);
}

Size
bhj_variable_size(Oid relation)
{
	BhjDirectory *directory = bhj_directory(false);
	Size size = 0;

	if (directory == NULL)
		return 0;
	LWLockAcquire(&directory->lock, LW_SHARED);
	bhj_foreach_entry(entry, directory)
	{
		if (entry->key.relation == relation && entry->key.database == MyDatabaseId)
			size = Max(size, Max(entry->size, entry->least_size));
	}
	LWLockRelease(&directory->lock);
	return size;
}

Size
bhj_variable_size_limit(void)
{
	return Min(bhj_cache_capacity(), bhj_kb_to_bytes(bhj_max_broadcast_size));
}

static void
end_transaction(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PARALLEL_PRE_COMMIT ||
		event == XACT_EVENT_PRE_PREPARE)
		return;

	if (opened_uncommitted && (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT) &&
		TransactionIdIsValid(GetTopTransactionIdIfAny()))
		bhj_directory_end_transaction(GetTopTransactionIdIfAny(), event == XACT_EVENT_COMMIT);
	opened_uncommitted = false;
	bhj_transaction_epoch++;
	expire_copies(InvalidOid);
}

static void
end_subtransaction(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		bhj_transaction_epoch++;
}

/* If the drop is rolled back, the next use builds the table again. */
static void
watch_drops(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (previous_object_access_hook != NULL)
		previous_object_access_hook(access, catalog, object, column, arg);

	if (access != OAT_DROP || column != 0)
		return;
	if (catalog == DatabaseRelationId)
		bhj_directory_remove(object, InvalidOid);
	else if (catalog == RelationRelationId && get_rel_relkind(object) == RELKIND_RELATION &&
			 get_rel_persistence(object) == RELPERSISTENCE_PERMANENT)
		bhj_directory_remove(MyDatabaseId, object);
}

void
bhj_install_variable_hooks(void)
{
	previous_object_access_hook = object_access_hook;
	object_access_hook = watch_drops;
	RegisterXactCallback(end_transaction, NULL);
	RegisterSubXactCallback(end_subtransaction, NULL);
}
