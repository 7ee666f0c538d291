/*
 * shared.h
 *	  The state that all of the server's processes share.
 */
#ifndef BHJ_SHARED_H
#define BHJ_SHARED_H

#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"

/* Everything here comes out of the 100kB that core keeps spare, so it must stay small. */
#define BHJ_MAX_SEGMENTS 512
#define BHJ_MAX_DATABASES 512
#define BHJ_RECENT_TIMEOUTS 16

typedef struct BhjSegmentEntry
{
	dsm_handle handle; /* invalid until the segment exists */
	uint32 references; /* mappings and the pin; 0 if the entry is free */
	uint64 size;
} BhjSegmentEntry;

typedef enum BhjCounter
{
	BHJ_COUNTER_BROADCASTS,
	BHJ_COUNTER_BYTES,
	BHJ_COUNTER_FALLBACKS,
	BHJ_COUNTER_TIMEOUTS,
	BHJ_NUM_COUNTERS
} BhjCounter;

typedef struct BhjStatsEntry
{
	Oid database; /* invalid if the entry is free */
	pg_atomic_uint64 counters[BHJ_NUM_COUNTERS];
} BhjStatsEntry;

typedef struct BhjRecentTimeout
{
	int leader_pid;
	TimestampTz time;
} BhjRecentTimeout;

typedef struct BhjShared
{
	/* Protects all but the atomics.  Take no other lock and raise no error while holding it. */
	LWLock lock;

	/* segment.c */
	uint64 segment_bytes;
	BhjSegmentEntry segments[BHJ_MAX_SEGMENTS];

	/* stats.c */
	BhjStatsEntry stats[BHJ_MAX_DATABASES];

	/* timeout.c */
	BhjRecentTimeout timeouts[BHJ_RECENT_TIMEOUTS];

	/* The directory of broadcast variables, once there is one. */
	dsm_handle variables;
} BhjShared;

/* Made, zeroed, on first use.  NULL if core has no spare shared memory left.  Hold no LWLock. */
extern BhjShared *bhj_shared(void);

/*
 * Calls allocate(arg), and returns false in place of its error if that is a lack of resources.
 * There is no subtransaction, so the function must leave no lock or other state behind.
 */
extern bool bhj_try_allocate(void (*allocate)(void *arg), void *arg);

#endif
