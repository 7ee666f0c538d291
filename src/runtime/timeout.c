/*
 * timeout.c
 *	  Runs work under bhj.broadcast_timeout.
 *
 * The timer cancels the query as a user would, which interrupts anything that core can interrupt,
 * and the resulting error is replaced with one that explains it.  Nested work shares the timer:
 * it belongs to whichever deadline comes first.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "runtime/shared.h"
#include "runtime/stats.h"
#include "runtime/timeout.h"
#include "settings.h"

/* The untranslated message of the error that ProcessInterrupts raises for our cancel. */
#define CANCEL_MESSAGE "canceling statement due to user request"

typedef struct Deadline
{
	int limit;
	TimestampTz start;
	TimestampTz end;
	volatile sig_atomic_t expired;
} Deadline;

static Deadline *volatile armed = NULL;

static void
handle_timeout(void)
{
	/* A cancel that came first keeps its own message. */
	if (armed == NULL || QueryCancelPending)
		return;

	armed->expired = true;
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

/* Gives the timer to a deadline, or stops it. */
static void
arm(Deadline *deadline)
{
	static bool registered = false;
	static TimeoutId timer;

	/* Not in _PG_init: a new process forgets the postmaster's timeouts. */
	if (!registered)
	{
		timer = RegisterTimeout(USER_TIMEOUT, handle_timeout);
		registered = true;
	}

	disable_timeout(timer, false);

	/* Withdraw a cancel of ours that has not been served, lest it hit something else. */
	if (armed != NULL && armed->expired)
		QueryCancelPending = false;

	armed = deadline;
	if (deadline != NULL)
		enable_timeout_at(timer, deadline->end);
}

/* Is the error being handled a plain cancel, rather than statement_timeout or a worker's error? */
static bool
caught_plain_cancel(void)
{
	ErrorData *error = CopyErrorData();
	bool result = error->sqlerrcode == ERRCODE_QUERY_CANCELED && error->message_id != NULL &&
				  strcmp(error->message_id, CANCEL_MESSAGE) == 0;

	FreeErrorData(error);
	return result;
}

/* The participants of a parallel query time out together, which should count once. */
static bool
first_to_time_out(const Deadline *deadline)
{
	BhjShared *shared = bhj_shared();
	PGPROC *leader = MyProc->lockGroupLeader;
	BhjRecentTimeout *recent;
	bool first;

	if (shared == NULL || leader == NULL)
		return true;

	recent = &shared->timeouts[leader->pid % BHJ_RECENT_TIMEOUTS];
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	first = recent->leader_pid != leader->pid || recent->time <= deadline->start;
	if (first)
		*recent = (BhjRecentTimeout){.leader_pid = leader->pid, .time = GetCurrentTimestamp()};
	LWLockRelease(&shared->lock);

	return first;
}

static void
report_timeout(const BhjTimedWork *work, const Deadline *deadline)
{
	uint64 rows = work->rows(work->arg);
	const char *relation = work->relation(work->arg);

	/* The first participant's error ends the others, which must not stop one from counting. */
	HOLD_INTERRUPTS();
	if (first_to_time_out(deadline))
		bhj_stats_count_timeout();
	RESUME_INTERRUPTS();

	ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
			errmsg("canceling statement due to \"bhj.broadcast_timeout\" while broadcasting \"%s\"",
				   relation),
			errdetail_plural("The limit of %d ms was reached with %llu row collected.",
							 "The limit of %d ms was reached with %llu rows collected.", rows,
							 deadline->limit, (unsigned long long) rows),
			errhint("Increase \"bhj.broadcast_timeout\", or use the NO_BROADCAST hint."));
}

static void
run_until(const BhjTimedWork *work, Deadline *deadline)
{
	MemoryContext context = CurrentMemoryContext;
	Deadline *enclosing = armed;

	PG_TRY();
	{
		arm(deadline);
		work->run(work->arg);
		arm(enclosing);
	}
	PG_CATCH();
	{
		arm(enclosing);
		MemoryContextSwitchTo(context);
		if (!deadline->expired || !caught_plain_cancel())
			PG_RE_THROW();
		FlushErrorState();
	}
	PG_END_TRY();

	/* This also covers work that ended before noticing the cancel, or that caught it. */
	if (deadline->expired)
		report_timeout(work, deadline);
}

void
bhj_run_with_timeout(const BhjTimedWork *work)
{
	if (bhj_broadcast_timeout > 0)
	{
		Deadline deadline = {.limit = bhj_broadcast_timeout, .start = GetCurrentTimestamp()};

		deadline.end = TimestampTzPlusMilliseconds(deadline.start, deadline.limit);
		if (armed == NULL || deadline.end < armed->end)
		{
			run_until(work, &deadline);
			return;
		}
	}
	work->run(work->arg);
}
