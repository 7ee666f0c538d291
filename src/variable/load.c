/*
 * load.c
 *	  Gets a variable's table from shared memory, from blocks or by building it.
 *
 * The first process to want a table claims its entry, and the others wait for that.  It makes room
 * by moving the least recently used tables out to blocks.  A table for which there is no room goes
 * to blocks itself, and each of its users reads a private copy from those.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "runtime/segment.h"
#include "runtime/stats.h"
#include "runtime/wait.h"
#include "settings.h"
#include "variable/collect.h"
#include "variable/load.h"
#include "variable/swap.h"

/* Core has few slots for segments, and joins need some of bhj's. */
#define MAX_SEGMENTS Min(256, MaxBackends * 2)

#define CLAIMANT_CHECK_MS 1000

static BhjDirectory *directory = NULL;

/* A key's hash function may itself look something up. */
static bool loading = false;

/* Drops this process's own mappings of what was evicted, so that the memory is free at once. */
static void (*after_eviction)(void);

Size
bhj_cache_capacity(void)
{
	return Min(bhj_kb_to_bytes(bhj_variable_cache_size), bhj_segment_share());
}

static void
lock_directory(void)
{
	LWLockAcquire(&directory->lock, LW_EXCLUSIVE);
}

static void
unlock_directory(void)
{
	LWLockRelease(&directory->lock);
}

/* Writes the blocks of a claimed entry.  Like those below, it is called with the lock held. */
static void
write_blocks(BhjEntry *entry, const void *table)
{
	uint32 file = entry->file = directory->last_file = directory->last_file % PG_UINT32_MAX + 1;
	Size block_bytes;
	bool written;

	unlock_directory();
	written = bhj_swap_write(file, table, entry->size, &block_bytes);
	lock_directory();
	if (written)
		entry->block_bytes = block_bytes;
}

static void
evict(BhjEntry *entry)
{
	entry->claimant = MyProc;
	if (entry->block_bytes == 0)
	{
		dsm_segment *mapped = dsm_find_mapping(entry->segment);
		dsm_segment *segment = mapped ? mapped : bhj_segment_attach(entry->segment);

		write_blocks(entry, dsm_segment_address(segment));
		if (mapped == NULL)
			dsm_detach(segment);
	}
	bhj_entry_free_memory(entry);
	bhj_entry_release(entry);
}

/* Evicts until there is room for a table of this size, or with 0, for those that remain. */
static bool
make_room(Size size)
{
	Size capacity = bhj_cache_capacity();

	while (size <= capacity)
	{
		BhjEntry *oldest = NULL;
		int segments = size > 0;

		bhj_foreach_entry(entry, directory)
		{
			segments += entry->memory > 0;
			if (entry->memory > 0 && entry->claimant == NULL &&
				(oldest == NULL ||
				 pg_atomic_read_u64(&entry->last_use) < pg_atomic_read_u64(&oldest->last_use)))
				oldest = entry;
		}
		if (directory->memory + size <= capacity && segments <= MAX_SEGMENTS)
			return true;
		if (oldest == NULL)
			break;
		evict(oldest);
		after_eviction();
	}
	return false;
}

static bool
reserve_memory(BhjEntry *entry)
{
	if (!make_room(entry->size))
		return false;
	entry->memory = entry->size;
	directory->memory += entry->size;
	return true;
}

static void
publish(BhjEntry *entry, dsm_segment *segment)
{
	bhj_segment_pin(segment);
	entry->segment = dsm_segment_handle(segment);
	bhj_entry_touch(entry);
	bhj_directory_note_mapper();
}

/* Reads the claimed entry's blocks.  If they are damaged, it frees them and returns false. */
static bool
read_blocks(BhjLoad *load, BhjEntry *entry)
{
	uint32 file = entry->file;
	Size size = entry->size;
	bool reserved = reserve_memory(entry);
	bool intact;

	unlock_directory();
	load->segment = reserved ? bhj_segment_create(size) : NULL;
	if (load->segment == NULL)
		load->bytes = palloc_extended(size, MCXT_ALLOC_HUGE);
	intact =
		bhj_swap_read(file, load->bytes ? load->bytes : dsm_segment_address(load->segment), size);
	lock_directory();

	if (intact)
		return true;
	if (load->segment != NULL)
		dsm_detach(load->segment);
	else
		pfree(load->bytes);
	load->segment = load->bytes = NULL;
	bhj_entry_free_memory(entry);
	bhj_entry_free_blocks(entry);
	return false;
}

/* Returns NULL if the table would be too large.  The draft is freed with the rows. */
static BhjTableDraft *
draft_table(const BhjLoad *load, BhjRows **rows)
{
	const BhjVariable *variable = load->variable;
	BhjTableDraft *draft = NULL;

	*rows = bhj_rows_create(bhj_variable_spec(RelationGetDescr(variable->relation),
											  variable->attributes, variable->ncolumns,
											  variable->nkeys),
							true);
	if (bhj_collect_heap(*rows, variable, load->snapshot))
		draft = bhj_table_draft(*rows, bhj_kb_to_bytes(bhj_max_broadcast_size));
	if (draft != NULL)
		bhj_stats_count_broadcast(bhj_draft_size(draft));
	return draft;
}

/* Takes no lock. */
static void
build_privately(BhjLoad *load)
{
	BhjRows *rows;
	BhjTableDraft *draft = draft_table(load, &rows);

	if (draft != NULL)
		load->bytes = bhj_draft_write_local(draft);
	bhj_rows_destroy(rows);
}

static void
build_for_all(BhjLoad *load, BhjEntry *entry)
{
	BhjRows *rows;
	BhjTableDraft *draft;
	bool reserved;

	unlock_directory();
	bhj_directory_remove_dropped();
	draft = draft_table(load, &rows);
	lock_directory();

	if (draft == NULL)
	{
		entry->least_size = bhj_kb_to_bytes(bhj_max_broadcast_size) + 1;
		bhj_rows_destroy(rows);
		return;
	}
	entry->size = bhj_draft_size(draft);
	reserved = reserve_memory(entry);

	unlock_directory();
	load->segment = reserved ? bhj_draft_write_shared(draft) : NULL;
	if (load->segment == NULL)
		load->bytes = bhj_draft_write_local(draft);
	bhj_rows_destroy(rows);
	lock_directory();

	if (load->segment == NULL)
		write_blocks(entry, load->bytes);
}

/*
 * Returns the entry once nobody else is loading it.  Returns NULL if there is none to be had, or
 * if the loader is waiting for a lock, which might be ours: core would not see that deadlock.
 */
static BhjEntry *
await_entry(const BhjLoad *load)
{
	uint32 wait_event = bhj_wait_event(BHJ_WAIT_VARIABLE);
	bool timed_out = false;

	for (;;)
	{
		BhjEntry *entry = bhj_entry_find(load->key);

		/* An old snapshot must not push out the version that the others use. */
		if (entry == NULL && !load->version.outdated)
			entry =
				bhj_entry_add(load->key, load->version.uncommitted ? GetTopTransactionIdIfAny() :
																	 InvalidTransactionId);
		if (entry == NULL || entry->claimant == NULL || entry->segment != DSM_HANDLE_INVALID)
			return entry;
		if (timed_out && entry->claimant->waitLock != NULL)
			return NULL;

		ConditionVariablePrepareToSleep(&directory->released);
		unlock_directory();
		timed_out =
			ConditionVariableTimedSleep(&directory->released, CLAIMANT_CHECK_MS, wait_event);
		ConditionVariableCancelSleep();
		lock_directory();
	}
}

static void
load_through_directory(BhjLoad *load)
{
	BhjEntry *entry = load->entry = await_entry(load);

	if (entry == NULL)
		return;
	if (entry->segment != DSM_HANDLE_INVALID)
	{
		load->segment = bhj_segment_attach(entry->segment);
		bhj_directory_note_mapper();
		return;
	}
	if (Max(entry->size, entry->least_size) > bhj_kb_to_bytes(bhj_max_broadcast_size))
		return;

	entry->claimant = MyProc;
	if (entry->block_bytes == 0 || !read_blocks(load, entry))
		build_for_all(load, entry);
	if (load->segment != NULL)
		publish(entry, load->segment);
	bhj_entry_release(entry);
}

static void
abandon(int code, Datum arg)
{
	loading = false;
	bhj_directory_release_claims();
}

/* Loads a table, or with NULL, only evicts what the cache has no room for. */
static void
use_directory(BhjLoad *load)
{
	PG_ENSURE_ERROR_CLEANUP(abandon, 0);
	{
		loading = true;
		lock_directory();
		if (load != NULL)
			load_through_directory(load);
		else
			make_room(0);
		unlock_directory();
		loading = false;
	}
	PG_END_ENSURE_ERROR_CLEANUP(abandon, 0);
}

/* A segment that it returns belongs to the current resource owner. */
void
bhj_load_variable(BhjLoad *load, void (*evicted)(void))
{
	after_eviction = evicted;
	directory = bhj_directory(true);
	if (directory != NULL && !loading)
		use_directory(load);
	if (load->entry == NULL)
		build_privately(load);
}

/* Acts on a lowered bhj.variable_cache_size.  The test needs no lock, as it is soon made again. */
void
bhj_trim_cache(void)
{
	if (directory != NULL && !loading &&
		directory->memory > bhj_kb_to_bytes(bhj_variable_cache_size))
		use_directory(NULL);
}
