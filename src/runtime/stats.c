/*
 * stats.c
 *	  Cumulative counts for each database, behind the view bhj.stats.
 *
 * A database takes an entry when it first has something to count, and keeps it until it is dropped
 * and another needs the entry.  While all entries belong to live databases, others go uncounted.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/syscache.h"

#include "runtime/shared.h"
#include "runtime/stats.h"

PG_FUNCTION_INFO_V1(bhj_database_stats);
PG_FUNCTION_INFO_V1(bhj_stats_reset);

/* The caller holds the lock.  InvalidOid finds a free entry. */
static BhjStatsEntry *
find_entry(BhjShared *shared, Oid database)
{
	for (int i = 0; i < BHJ_MAX_DATABASES; i++)
		if (shared->stats[i].database == database)
			return &shared->stats[i];
	return NULL;
}

static void
zero_entry(BhjStatsEntry *entry)
{
	for (int counter = 0; counter < BHJ_NUM_COUNTERS; counter++)
		pg_atomic_write_u64(&entry->counters[counter], 0);
}

/* Returns this database's entry.  If it has none, it takes the one that "previous" has. */
static BhjStatsEntry *
claim_entry(BhjShared *shared, Oid previous)
{
	BhjStatsEntry *entry;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	entry = find_entry(shared, MyDatabaseId);
	if (entry == NULL && (entry = find_entry(shared, previous)) != NULL)
	{
		entry->database = MyDatabaseId;
		zero_entry(entry);
	}
	LWLockRelease(&shared->lock);

	return entry;
}

static BhjStatsEntry *
my_entry(void)
{
	/* Nobody takes it away: a database cannot be dropped while we are connected to it. */
	static BhjStatsEntry *entry = NULL;
	static TimestampTz last_search = 0;
	BhjShared *shared;

	if (likely(entry != NULL))
		return entry;

	/* With every entry taken the search is slow, so it is done once in a statement. */
	shared = bhj_shared();
	if (shared == NULL || last_search == GetCurrentStatementStartTimestamp())
		return NULL;
	last_search = GetCurrentStatementStartTimestamp();

	entry = claim_entry(shared, InvalidOid);
	for (int i = 0; i < BHJ_MAX_DATABASES && entry == NULL && IsTransactionState(); i++)
	{
		/* Read without the lock; claim_entry looks again. */
		Oid database = shared->stats[i].database;

		if (!SearchSysCacheExists1(DATABASEOID, ObjectIdGetDatum(database)))
			entry = claim_entry(shared, database);
	}
	return entry;
}

static void
count(BhjCounter counter, uint64 amount)
{
	BhjStatsEntry *entry = my_entry();

	if (entry != NULL)
		pg_atomic_fetch_add_u64(&entry->counters[counter], amount);
}

void
bhj_stats_count_broadcast(uint64 bytes)
{
	count(BHJ_COUNTER_BROADCASTS, 1);
	count(BHJ_COUNTER_BYTES, bytes);
}

void
bhj_stats_count_fallback(void)
{
	count(BHJ_COUNTER_FALLBACKS, 1);
}

void
bhj_stats_count_timeout(void)
{
	count(BHJ_COUNTER_TIMEOUTS, 1);
}

/* bhj.database_stats(oid): the counters in order, or NULL if there was no room to keep them. */
Datum
bhj_database_stats(PG_FUNCTION_ARGS)
{
	BhjShared *shared = bhj_shared();
	BhjStatsEntry *entry;
	bool known;
	uint64 counts[BHJ_NUM_COUNTERS] = {0};
	Datum values[BHJ_NUM_COUNTERS];
	bool nulls[BHJ_NUM_COUNTERS] = {0};
	TupleDesc descriptor;

	if (get_call_result_type(fcinfo, NULL, &descriptor) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	if (shared == NULL)
		PG_RETURN_NULL();

	LWLockAcquire(&shared->lock, LW_SHARED);
	entry = find_entry(shared, PG_GETARG_OID(0));
	known = entry != NULL || find_entry(shared, InvalidOid) != NULL;
	for (int counter = 0; counter < BHJ_NUM_COUNTERS && entry != NULL; counter++)
		counts[counter] = pg_atomic_read_u64(&entry->counters[counter]);
	LWLockRelease(&shared->lock);

	if (!known)
		PG_RETURN_NULL();
	for (int counter = 0; counter < BHJ_NUM_COUNTERS; counter++)
		values[counter] = Int64GetDatum(counts[counter]);
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls)));
}

Datum
bhj_stats_reset(PG_FUNCTION_ARGS)
{
	BhjShared *shared = bhj_shared();

	for (int i = 0; i < BHJ_MAX_DATABASES && shared != NULL; i++)
		zero_entry(&shared->stats[i]);
	PG_RETURN_VOID();
}
