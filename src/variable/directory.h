/*
 * directory.h
 *	  The server-wide list of built variables.
 */
#ifndef BHJ_DIRECTORY_H
#define BHJ_DIRECTORY_H

#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/dsm.h"
#include "storage/proc.h"

#define BHJ_MAX_ENTRIES 1024

typedef struct BhjEntryKey
{
	Oid database;
	Oid relation; /* invalid once the entry is removed */
	uint64 version;
} BhjEntryKey;

/* One version of one variable.  It may be in memory, in blocks, in both or in neither. */
typedef struct BhjEntry
{
	BhjEntryKey key;
	TransactionId creator; /* valid until the version is known to be committed */
	PGPROC *claimant;	   /* who is loading or evicting it */

	Size size;		 /* of the table; 0 until it has been built */
	Size least_size; /* known from a build that passed its limit */
	Size memory;	 /* counted against the cache, from just before the segment is made */
	dsm_handle segment;
	uint32 file;	  /* the number of its blocks, or 0 */
	Size block_bytes; /* 0 until that file is complete */

	pg_atomic_uint64 last_use;
	pg_atomic_uint64 uses;
} BhjEntry;

typedef struct BhjDirectory
{
	LWLock lock;				/* protects all but the atomics */
	ConditionVariable released; /* a claim has ended */
	pg_atomic_uint64 clock;
	Size memory; /* of all entries */
	uint32 last_file;
	BhjEntry entries[BHJ_MAX_ENTRIES];
	int mappers[FLEXIBLE_ARRAY_MEMBER]; /* by PGPROC: its pid, if it has mapped a variable */
} BhjDirectory;

#define bhj_foreach_entry(entry, directory)                                                        \
	for (BhjEntry *entry = (directory)->entries; entry < (directory)->entries + BHJ_MAX_ENTRIES;   \
		 entry++)

/* These take the lock themselves. */
extern BhjDirectory *bhj_directory(bool create);
extern void bhj_directory_unload(Oid relation);
extern void bhj_directory_remove(Oid database, Oid relation);
extern void bhj_directory_remove_dropped(void);
extern void bhj_directory_end_transaction(TransactionId xid, bool committed);
extern void bhj_directory_release_claims(void);

/* For these, hold it exclusively. */
extern BhjEntry *bhj_entry_find(BhjEntryKey key);
extern BhjEntry *bhj_entry_add(BhjEntryKey key, TransactionId creator);
extern void bhj_entry_release(BhjEntry *entry);
extern void bhj_entry_free_memory(BhjEntry *entry);
extern void bhj_entry_free_blocks(BhjEntry *entry);
extern void bhj_directory_note_mapper(void);

/* This needs no lock. */
extern void bhj_entry_touch(BhjEntry *entry);

static inline bool
bhj_same_entry_key(BhjEntryKey a, BhjEntryKey b)
{
	return a.relation == b.relation && a.version == b.version && a.database == b.database;
}

#endif
