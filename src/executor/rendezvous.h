/*
 * rendezvous.h
 *	  Where the processes that need one build side agree on who collects it.
 */
#ifndef BHJ_RENDEZVOUS_H
#define BHJ_RENDEZVOUS_H

#include "port/atomics.h"
#include "storage/buffile.h"
#include "storage/condition_variable.h"
#include "storage/sharedfileset.h"

#include "table/table.h"

typedef enum BhjStrategy
{
	BHJ_STRATEGY_NONE, /* never executed */
	BHJ_STRATEGY_REUSED,
	BHJ_STRATEGY_VARIABLE,
	BHJ_STRATEGY_BROADCAST,
	BHJ_STRATEGY_PARTITIONED
} BhjStrategy;

typedef enum BhjFallback
{
	BHJ_FALLBACK_NONE,
	BHJ_FALLBACK_SIZE,
	BHJ_FALLBACK_SHARED_MEMORY
} BhjFallback;

/* For EXPLAIN ANALYZE: the latest build, and the time that all of them took. */
typedef struct BhjBroadcastReport
{
	BhjStrategy strategy;
	BhjFallback fallback;
	BhjLayout layout;
	uint64 rows;
	uint64 bytes;
	uint64 disk_bytes;
	double collect_ms;
	double build_ms;
} BhjBroadcastReport;

typedef enum BhjPhase
{
	BHJ_PHASE_IDLE,
	BHJ_PHASE_COLLECTING,
	BHJ_PHASE_FINISHING, /* a collector has run out of rows, so no other may join */
	BHJ_PHASE_DONE
} BhjPhase;

/* What one collector leaves for the last. */
typedef struct BhjContribution
{
	dsm_handle rows; /* a pinned, unindexed table */
	uint64 counted;	 /* its share of BhjRendezvous.bytes */
	uint32 runs;	 /* a bit for each partition that has a file */
	uint64 run_bytes;
	uint64 disk_bytes;
	bool saw_null_key;
} BhjContribution;

typedef struct BhjRendezvous
{
	/* Fixed when the query's shared memory is set up. */
	dsm_handle query_segment;
	ptrdiff_t partner; /* to the rendezvous that this node uses: 0, or an identical node's */
	int nparticipants;
	SharedFileSet files;

	slock_t mutex;
	ConditionVariable done;
	int attached;
	BhjPhase phase;
	int collecting_node;
	int collectors;
	BhjBroadcastReport report;

	pg_atomic_uint64 bytes;
	pg_atomic_uint64 rows;
	pg_atomic_uint32 fallback; /* a BhjFallback */

	dsm_handle table; /* when done; DSM_HANDLE_INVALID if partitioned */
	bool table_is_pinned;

	/* One for each participant, and a spare: one that has contributed may yet be the last. */
	BhjContribution contributions[FLEXIBLE_ARRAY_MEMBER];
} BhjRendezvous;

extern Size bhj_rendezvous_size(int nparticipants);
extern void bhj_rendezvous_init(BhjRendezvous *rendezvous, int nparticipants, dsm_segment *segment);
extern void bhj_rendezvous_attach(BhjRendezvous *rendezvous);
extern void bhj_rendezvous_reset(BhjRendezvous *rendezvous);

extern bool bhj_rendezvous_join(BhjRendezvous *rendezvous, int node, bool partial);
extern bool bhj_rendezvous_is_last(BhjRendezvous *rendezvous);
extern bool bhj_rendezvous_leave(BhjRendezvous *rendezvous);
extern void bhj_rendezvous_publish(BhjRendezvous *rendezvous, dsm_segment *table);
extern bool bhj_rendezvous_is_done(BhjRendezvous *rendezvous);
extern void bhj_rendezvous_wait(BhjRendezvous *rendezvous);

extern BufFile *bhj_rendezvous_create_run(BhjRendezvous *rendezvous, int contribution,
										  int partition);
extern List *bhj_rendezvous_open_runs(BhjRendezvous *rendezvous, int partition);
extern void bhj_report_add(BhjBroadcastReport *total, const BhjBroadcastReport *report);

#endif
