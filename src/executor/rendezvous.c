/*
 * rendezvous.c
 *	  Where the processes that need one build side agree on who collects it.
 *
 *	IDLE		The first to come becomes a collector.
 *	COLLECTING	If the child is partial, those who come now collect too.
 *	FINISHING	Each collector that runs out of rows leaves a contribution.  The last one merges
 *				them, builds the table and publishes it.
 *	DONE		Whoever comes, however late, maps the table or reads the partitions.
 *
 * Nobody waits for a process that has not come, so workers may start late or never.  A process
 * waits only for collectors, and a collector sends no row to the leader until it has finished, so a
 * full tuple queue cannot cause a deadlock.  An error in any process ends the whole query.
 *
 * A table outlives the worker that made it by being pinned.  Whichever process is last to detach
 * from the query's shared memory removes the pins, also after an error.
 */
#include "postgres.h"

#include <fcntl.h>

#include "access/parallel.h"
#include "storage/spin.h"

#include "executor/rendezvous.h"
#include "runtime/segment.h"
#include "runtime/wait.h"

Size
bhj_rendezvous_size(int nparticipants)
{
	return offsetof(BhjRendezvous, contributions) + (nparticipants + 1) * sizeof(BhjContribution);
}

static void
unpin_segments(BhjRendezvous *rendezvous)
{
	if (rendezvous->table_is_pinned)
		bhj_segment_unpin(rendezvous->table);
	rendezvous->table_is_pinned = false;

	for (int i = 0; i <= rendezvous->nparticipants; i++)
	{
		if (rendezvous->contributions[i].rows != DSM_HANDLE_INVALID)
			bhj_segment_unpin(rendezvous->contributions[i].rows);
		rendezvous->contributions[i].rows = DSM_HANDLE_INVALID;
	}
}

static void
on_detach(dsm_segment *segment, Datum arg)
{
	BhjRendezvous *rendezvous = (BhjRendezvous *) DatumGetPointer(arg);
	bool last;

	SpinLockAcquire(&rendezvous->mutex);
	last = --rendezvous->attached == 0;
	SpinLockRelease(&rendezvous->mutex);
	if (last)
		unpin_segments(rendezvous);
}

/* Without a segment it serves one process, which must keep its runs in files of its own. */
void
bhj_rendezvous_init(BhjRendezvous *rendezvous, int nparticipants, dsm_segment *segment)
{
	memset(rendezvous, 0, bhj_rendezvous_size(nparticipants));
	rendezvous->nparticipants = nparticipants;
	SpinLockInit(&rendezvous->mutex);
	ConditionVariableInit(&rendezvous->done);
	pg_atomic_init_u64(&rendezvous->bytes, 0);
	pg_atomic_init_u64(&rendezvous->rows, 0);
	pg_atomic_init_u32(&rendezvous->fallback, BHJ_FALLBACK_NONE);
	if (segment == NULL)
		return;

	rendezvous->query_segment = dsm_segment_handle(segment);
	SharedFileSetInit(&rendezvous->files, segment);
	on_dsm_detach(segment, on_detach, PointerGetDatum(rendezvous));
	rendezvous->attached = 1;
}

/* For a worker. */
void
bhj_rendezvous_attach(BhjRendezvous *rendezvous)
{
	dsm_segment *segment = dsm_find_mapping(rendezvous->query_segment);

	SharedFileSetAttach(&rendezvous->files, segment);
	on_dsm_detach(segment, on_detach, PointerGetDatum(rendezvous));
	SpinLockAcquire(&rendezvous->mutex);
	rendezvous->attached++;
	SpinLockRelease(&rendezvous->mutex);
}

/* For the leader, while no worker runs. */
void
bhj_rendezvous_reset(BhjRendezvous *rendezvous)
{
	unpin_segments(rendezvous);
	if (pg_atomic_exchange_u32(&rendezvous->fallback, BHJ_FALLBACK_NONE) != BHJ_FALLBACK_NONE)
		SharedFileSetDeleteAll(&rendezvous->files);
	memset(rendezvous->contributions, 0, (rendezvous->nparticipants + 1) * sizeof(BhjContribution));
	pg_atomic_write_u64(&rendezvous->bytes, 0);
	pg_atomic_write_u64(&rendezvous->rows, 0);
	rendezvous->table = DSM_HANDLE_INVALID;
	rendezvous->collectors = 0;
	rendezvous->phase = BHJ_PHASE_IDLE;
}

/* Returns true if the caller is to collect.  Identical nodes cannot share one partial scan. */
bool
bhj_rendezvous_join(BhjRendezvous *rendezvous, int node, bool partial)
{
	bool joins;

	SpinLockAcquire(&rendezvous->mutex);
	joins = rendezvous->phase == BHJ_PHASE_IDLE || (rendezvous->phase == BHJ_PHASE_COLLECTING &&
													partial && rendezvous->collecting_node == node);
	if (joins)
	{
		rendezvous->phase = BHJ_PHASE_COLLECTING;
		rendezvous->collecting_node = node;
		rendezvous->collectors++;
	}
	SpinLockRelease(&rendezvous->mutex);
	return joins;
}

/* For a collector that has run out of rows.  Unless it is last, it must contribute and leave. */
bool
bhj_rendezvous_is_last(BhjRendezvous *rendezvous)
{
	bool last;

	SpinLockAcquire(&rendezvous->mutex);
	rendezvous->phase = BHJ_PHASE_FINISHING;
	last = rendezvous->collectors == 1;
	SpinLockRelease(&rendezvous->mutex);
	return last;
}

/* Returns true if the caller has become the last collector after all. */
bool
bhj_rendezvous_leave(BhjRendezvous *rendezvous)
{
	bool last;

	SpinLockAcquire(&rendezvous->mutex);
	last = --rendezvous->collectors == 0;
	SpinLockRelease(&rendezvous->mutex);
	return last;
}

/* With no table, says that the partitions are complete. */
void
bhj_rendezvous_publish(BhjRendezvous *rendezvous, dsm_segment *table)
{
	if (table != NULL)
		rendezvous->table = dsm_segment_handle(table);

	/* The leader keeps its mapping for longer than any worker runs. */
	if (table != NULL && IsParallelWorker())
	{
		bhj_segment_pin(table);
		rendezvous->table_is_pinned = true;
	}

	SpinLockAcquire(&rendezvous->mutex);
	rendezvous->phase = BHJ_PHASE_DONE;
	SpinLockRelease(&rendezvous->mutex);
	ConditionVariableBroadcast(&rendezvous->done);
}

bool
bhj_rendezvous_is_done(BhjRendezvous *rendezvous)
{
	bool done;

	SpinLockAcquire(&rendezvous->mutex);
	done = rendezvous->phase == BHJ_PHASE_DONE;
	SpinLockRelease(&rendezvous->mutex);
	return done;
}

void
bhj_rendezvous_wait(BhjRendezvous *rendezvous)
{
	while (!bhj_rendezvous_is_done(rendezvous))
		ConditionVariableSleep(&rendezvous->done, bhj_wait_event(BHJ_WAIT_BROADCAST));
	ConditionVariableCancelSleep();
}

static char *
run_name(int contribution, int partition)
{
	return psprintf("p%d.%d", contribution, partition);
}

BufFile *
bhj_rendezvous_create_run(BhjRendezvous *rendezvous, int contribution, int partition)
{
	rendezvous->contributions[contribution].runs |= (uint32) 1 << partition;
	return BufFileCreateFileSet(&rendezvous->files.fs, run_name(contribution, partition));
}

List *
bhj_rendezvous_open_runs(BhjRendezvous *rendezvous, int partition)
{
	List *runs = NIL;

	for (int i = 0; i <= rendezvous->nparticipants; i++)
	{
		if (rendezvous->contributions[i].runs & ((uint32) 1 << partition))
			runs = lappend(runs, BufFileOpenFileSet(&rendezvous->files.fs, run_name(i, partition),
													O_RDONLY, false));
	}
	return runs;
}

/* Every process that uses a table reports, but only the one that built it has news. */
void
bhj_report_add(BhjBroadcastReport *total, const BhjBroadcastReport *report)
{
	BhjBroadcastReport earlier = *total;

	if (report->strategy <= BHJ_STRATEGY_REUSED && earlier.strategy != BHJ_STRATEGY_NONE)
		return;
	*total = *report;
	total->collect_ms += earlier.collect_ms;
	total->build_ms += earlier.build_ms;
}
