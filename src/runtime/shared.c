/*
 * shared.c
 *	  Finds or makes the server-wide state.
 *
 * It is made on first use, from the slack in core's main shared memory, so that bhj needs neither
 * shared_preload_libraries nor a restart.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/shmem.h"

#include "runtime/shared.h"

static BhjShared *shared = NULL;

/* Main shared memory is never given back, so a second attempt would fail too. */
static bool refused = false;

bool
bhj_try_allocate(void (*allocate)(void *arg), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	uint32 interrupt_holdoff = InterruptHoldoffCount;
	uint32 cancel_holdoff = QueryCancelHoldoffCount;
	volatile bool succeeded = true;

	PG_TRY();
	{
		allocate(arg);
	}
	PG_CATCH();
	{
		if (ERRCODE_TO_CATEGORY(geterrcode()) != ERRCODE_INSUFFICIENT_RESOURCES)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();

		/* Raising the error zeroed these. */
		InterruptHoldoffCount = interrupt_holdoff;
		QueryCancelHoldoffCount = cancel_holdoff;
		succeeded = false;
	}
	PG_END_TRY();

	return succeeded;
}

static void
find_or_create(void *arg)
{
	char name[SHMEM_INDEX_KEYSIZE];
	bool found;

	/* A library that is upgraded without a restart must not meet an older layout. */
	snprintf(name, sizeof(name), "bhj %zu", sizeof(BhjShared));
	shared = ShmemInitStruct(name, sizeof(BhjShared), &found);
	if (found)
		return;

	memset(shared, 0, sizeof(BhjShared));
	LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	for (int i = 0; i < BHJ_MAX_DATABASES; i++)
		for (int counter = 0; counter < BHJ_NUM_COUNTERS; counter++)
			pg_atomic_init_u64(&shared->stats[i].counters[counter], 0);
}

BhjShared *
bhj_shared(void)
{
	if (likely(shared != NULL) || refused)
		return shared;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	refused = !bhj_try_allocate(find_or_create, NULL);
	LWLockRelease(AddinShmemInitLock);

	if (refused)
		ereport(LOG, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of shared memory for bhj"),
				errdetail("Broadcasts will not be shared or counted until the server is "
						  "restarted."));
	else
		LWLockRegisterTranche(shared->lock.tranche, "Bhj");

	return shared;
}
