/*
 * directory.c
 *	  The server-wide list of built variables.
 *
 * Entries own pinned segments and files of blocks.  An entry can be emptied at any time, since a
 * segment lives on for those who have it mapped, and its table can be built again.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "storage/procsignal.h"
#include "utils/syscache.h"

#include "runtime/segment.h"
#include "runtime/shared.h"
#include "variable/directory.h"
#include "variable/swap.h"

static BhjDirectory *directory = NULL;

PG_FUNCTION_INFO_V1(bhj_cached_variables);

/* Makes a directory, and installs it unless another process was quicker. */
static void
create_directory(BhjShared *shared)
{
	Size size = offsetof(BhjDirectory, mappers) + MaxBackends * sizeof(int);
	dsm_segment *segment = bhj_segment_create(size);
	BhjDirectory *new;
	bool first;

	if (segment == NULL)
		return;
	new = memset(dsm_segment_address(segment), 0, size);
	LWLockInitialize(&new->lock, shared->lock.tranche);
	ConditionVariableInit(&new->released);
	pg_atomic_init_u64(&new->clock, 0);
	bhj_foreach_entry(entry, new)
	{
		pg_atomic_init_u64(&entry->last_use, 0);
		pg_atomic_init_u64(&entry->uses, 0);
	}
	bhj_segment_pin(segment);

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	first = shared->variables == DSM_HANDLE_INVALID;
	if (first)
		shared->variables = dsm_segment_handle(segment);
	LWLockRelease(&shared->lock);

	if (!first)
		bhj_segment_unpin(dsm_segment_handle(segment));
	dsm_detach(segment);
}

static dsm_handle
directory_handle(BhjShared *shared)
{
	dsm_handle handle;

	LWLockAcquire(&shared->lock, LW_SHARED);
	handle = shared->variables;
	LWLockRelease(&shared->lock);
	return handle;
}

/* Returns NULL if there is none, and none is wanted or can be made. */
BhjDirectory *
bhj_directory(bool create)
{
	BhjShared *shared;
	dsm_segment *segment;

	if (likely(directory != NULL) || !IsUnderPostmaster || (shared = bhj_shared()) == NULL)
		return directory;

	if (create && directory_handle(shared) == DSM_HANDLE_INVALID)
		create_directory(shared);
	if (directory_handle(shared) == DSM_HANDLE_INVALID)
		return NULL;
	segment = bhj_segment_attach(directory_handle(shared));
	dsm_pin_mapping(segment);
	return directory = dsm_segment_address(segment);
}

/* Makes the entry the most recently used. */
void
bhj_entry_touch(BhjEntry *entry)
{
	pg_atomic_write_u64(&entry->last_use, pg_atomic_add_fetch_u64(&directory->clock, 1));
}

void
bhj_directory_note_mapper(void)
{
	directory->mappers[MyProc - ProcGlobal->allProcs] = MyProcPid;
}

/*
 * Connections keep their mappings between transactions, and drop the stale ones as a transaction
 * ends.  Core's catch-up signal makes an idle connection run an empty transaction.
 */
static void
wake_mappers(void)
{
	for (int i = 0; i < MaxBackends; i++)
	{
		if (directory->mappers[i] != 0 && directory->mappers[i] != MyProcPid &&
			SendProcSignal(directory->mappers[i], PROCSIG_CATCHUP_INTERRUPT, -1) != 0)
			directory->mappers[i] = 0;
	}
}

void
bhj_entry_free_memory(BhjEntry *entry)
{
	dsm_handle segment = entry->segment;

	directory->memory -= entry->memory;
	entry->memory = 0;
	entry->segment = DSM_HANDLE_INVALID;
	if (segment != DSM_HANDLE_INVALID)
	{
		bhj_segment_unpin(segment);
		wake_mappers();
	}
}

void
bhj_entry_free_blocks(BhjEntry *entry)
{
	uint32 file = entry->file;

	entry->file = 0;
	entry->block_bytes = 0;
	if (file != 0)
		bhj_swap_remove(file);
}

/* What a claimant is still making stays its own. */
static void
unload(BhjEntry *entry)
{
	if (entry->claimant == NULL || entry->segment != DSM_HANDLE_INVALID)
		bhj_entry_free_memory(entry);
	if (entry->claimant == NULL || entry->block_bytes > 0)
		bhj_entry_free_blocks(entry);
}

static void
remove_entry(BhjEntry *entry)
{
	entry->key.relation = InvalidOid;
	entry->creator = InvalidTransactionId;
	unload(entry);
}

/* Ends a claim, and frees what was left unfinished. */
void
bhj_entry_release(BhjEntry *entry)
{
	bool removed = !OidIsValid(entry->key.relation);

	entry->claimant = NULL;
	ConditionVariableBroadcast(&directory->released);
	if (removed || entry->segment == DSM_HANDLE_INVALID)
		bhj_entry_free_memory(entry);
	if (removed || entry->block_bytes == 0)
		bhj_entry_free_blocks(entry);
}

/* For a process that has met an error, perhaps while it held the lock. */
void
bhj_directory_release_claims(void)
{
	if (!LWLockHeldByMe(&directory->lock))
		LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	else
		HOLD_INTERRUPTS();
	bhj_foreach_entry(entry, directory)
	{
		if (entry->claimant == MyProc)
			bhj_entry_release(entry);
	}
	LWLockRelease(&directory->lock);
}

BhjEntry *
bhj_entry_find(BhjEntryKey key)
{
	bhj_foreach_entry(entry, directory)
	{
		if (bhj_same_entry_key(entry->key, key))
			return entry;
	}
	return NULL;
}

static bool
is_committed(const BhjEntry *entry)
{
	return !TransactionIdIsValid(entry->creator) || !TransactionIdIsInProgress(entry->creator);
}

/* While a transaction replaces a variable, it and the others each need their own version. */
static void
remove_older_versions(const BhjEntry *newest)
{
	bhj_foreach_entry(entry, directory)
	{
		if (entry != newest && entry->key.relation == newest->key.relation &&
			entry->key.database == newest->key.database &&
			(TransactionIdIsValid(newest->creator) ? entry->creator == newest->creator :
													 is_committed(entry)))
			remove_entry(entry);
	}
}

/* Takes a free entry, or else the one that was used longest ago. */
BhjEntry *
bhj_entry_add(BhjEntryKey key, TransactionId creator)
{
	BhjEntry *chosen = NULL;

	bhj_foreach_entry(entry, directory)
	{
		if (entry->claimant != NULL)
			continue;
		if (chosen == NULL || !OidIsValid(entry->key.relation) ||
			pg_atomic_read_u64(&entry->last_use) < pg_atomic_read_u64(&chosen->last_use))
			chosen = entry;
		if (!OidIsValid(entry->key.relation))
			break;
	}
	if (chosen == NULL)
		return NULL;

	remove_entry(chosen);
	chosen->key = key;
	chosen->creator = creator;
	chosen->size = chosen->least_size = 0;
	pg_atomic_write_u64(&chosen->uses, 0);
	remove_older_versions(chosen);
	return chosen;
}

/* Keeps or removes the versions that a transaction has made. */
void
bhj_directory_end_transaction(TransactionId xid, bool committed)
{
	if (directory == NULL)
		return;
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	bhj_foreach_entry(entry, directory)
	{
		if (entry->creator != xid)
			continue;
		entry->creator = InvalidTransactionId;
		if (committed)
			remove_older_versions(entry);
		else
			remove_entry(entry);
	}
	LWLockRelease(&directory->lock);
}

/* Acts on the entries of a relation, or of a whole database if relation is invalid. */
static void
for_entries_of(Oid database, Oid relation, void (*act)(BhjEntry *entry))
{
	if (bhj_directory(false) == NULL)
		return;
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
	bhj_foreach_entry(entry, directory)
	{
		if (entry->key.database == database &&
			(entry->key.relation == relation || !OidIsValid(relation)))
			act(entry);
	}
	LWLockRelease(&directory->lock);
}

void
bhj_directory_unload(Oid relation)
{
	for_entries_of(MyDatabaseId, relation, unload);
}

void
bhj_directory_remove(Oid database, Oid relation)
{
	for_entries_of(database, relation, remove_entry);
}

/* The entries at one moment, to be read without the lock. */
static BhjEntry *
copy_entries(int *count)
{
	BhjEntry *copies = palloc(sizeof(directory->entries));

	*count = 0;
	LWLockAcquire(&directory->lock, LW_SHARED);
	bhj_foreach_entry(entry, directory)
	{
		if (OidIsValid(entry->key.relation))
			memcpy(&copies[(*count)++], entry, sizeof(BhjEntry));
	}
	LWLockRelease(&directory->lock);
	return copies;
}

/* Catches up with drops that were replayed on a standby, or made by a process without bhj. */
void
bhj_directory_remove_dropped(void)
{
	int count;
	BhjEntry *entries = copy_entries(&count);

	for (int i = 0; i < count; i++)
	{
		BhjEntryKey key = entries[i].key;

		if (is_committed(&entries[i]) &&
			!(key.database == MyDatabaseId ?
				  SearchSysCacheExists1(RELOID, ObjectIdGetDatum(key.relation)) :
				  SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(key.database))))
			bhj_directory_remove(key.database, key.relation);
	}
	pfree(entries);
}

/* This database's entries, for the view bhj.variables. */
Datum
bhj_cached_variables(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	BhjEntry *entries;
	int count;

	InitMaterializedSRF(fcinfo, 0);
	if (bhj_directory(false) == NULL)
		return (Datum) 0;

	bhj_directory_remove_dropped();
	entries = copy_entries(&count);
	for (BhjEntry *entry = entries; entry < entries + count; entry++)
	{
		Datum values[] = {
			ObjectIdGetDatum(entry->key.relation),
			Int64GetDatum(entry->segment != DSM_HANDLE_INVALID ? entry->memory : 0),
			Int64GetDatum(entry->block_bytes),
			BoolGetDatum(entry->claimant != NULL),
			Int64GetDatum(pg_atomic_read_u64(&entry->uses)),
		};
		bool nulls[lengthof(values)] = {0};

		if (entry->key.database == MyDatabaseId)
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}
