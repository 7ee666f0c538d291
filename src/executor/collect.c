/*
 * collect.c
 *	  Runs a BroadcastExchange's child, and makes a table or partitions of its rows.
 *
 * The bytes of all collectors are counted together.  When they pass the limit, or shared memory is
 * refused, each collector moves what it holds into partitions and sends the rest of its rows there
 * too, so nothing is run twice.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "executor/executor.h"
#include "portability/instr_time.h"
#include "utils/memutils.h"

#include "executor/exchange.h"
#include "runtime/segment.h"
#include "runtime/stats.h"
#include "runtime/timeout.h"
#include "settings.h"
#include "table/reader.h"

/* The limit is checked at least this often on the way to it. */
#define CHECKS_BEFORE_LIMIT 8

typedef struct Collector
{
	BhjExchange *exchange;
	BhjRendezvous *rendezvous;
	bool shared;
	int contribution;
	MemoryContext memory;

	BhjRows *rows;				 /* either this */
	BhjPartitioner *partitioner; /* or this */
	Size counted;
	bool saw_null_key;
} Collector;

static double
lap_ms(instr_time *since)
{
	instr_time start = *since;
	instr_time elapsed;

	INSTR_TIME_SET_CURRENT(*since);
	elapsed = *since;
	INSTR_TIME_SUBTRACT(elapsed, start);
	return INSTR_TIME_GET_MILLISEC(elapsed);
}

static void
refuse_fallback(const Collector *collector, BhjFallback reason)
{
	const BhjExchange *exchange = collector->exchange;
	bool capped = exchange->limit == bhj_kb_to_bytes(bhj_max_broadcast_size);
	double estimate = exchange->options->estimated_bytes / 1024;
	double reached = (double) pg_atomic_read_u64(&collector->rendezvous->bytes) / 1024;

	if (reason == BHJ_FALLBACK_SHARED_MEMORY)
		ereport(
			ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
			errmsg("could not allocate shared memory for the broadcast of \"%s\"",
				   bhj_exchange_relation(exchange)),
			errdetail("Its size was estimated at %.0f kB, and reached %.0f kB.", estimate, reached),
			errhint("Turn \"bhj.adaptive\" on, or give the server more shared memory."));
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("broadcast of \"%s\" exceeds its limit of %zu kB",
				   bhj_exchange_relation(exchange), exchange->limit / 1024),
			errdetail("Its size was estimated at %.0f kB, and reached %.0f kB before indexing.",
					  estimate, reached),
			errhint("Turn \"bhj.adaptive\" on, or increase \"%s\".",
					capped ? "bhj.max_broadcast_size" : "bhj.broadcast_threshold"));
}

static void
fall_back(Collector *collector, BhjFallback reason)
{
	uint32 none = BHJ_FALLBACK_NONE;

	if (!bhj_adaptive)
		refuse_fallback(collector, reason);
	pg_atomic_compare_exchange_u32(&collector->rendezvous->fallback, &none, reason);
}

static BufFile *
create_shared_run(void *arg, int partition)
{
	Collector *collector = arg;

	return bhj_rendezvous_create_run(collector->rendezvous, collector->contribution, partition);
}

/* Growing and freeing large buffers leaves holes that would count towards the peak. */
static void
return_memory(const Collector *collector)
{
	if (collector->counted > Max(collector->exchange->limit / 8, BHJ_BATCH_MEMORY))
		bhj_return_freed_memory();
}

static void
drop_rows(Collector *collector)
{
	bhj_rows_destroy(collector->rows);
	collector->rows = NULL;
	return_memory(collector);
}

/* Starts to partition if any collector has fallen back. */
static void
follow_fallback(Collector *collector)
{
	BhjExchange *exchange = collector->exchange;
	MemoryContext caller;

	if (collector->rows == NULL ||
		pg_atomic_read_u32(&collector->rendezvous->fallback) == BHJ_FALLBACK_NONE)
		return;

	caller = MemoryContextSwitchTo(collector->memory);
	collector->partitioner = bhj_partitioner_create(
		&exchange->spec, 0, exchange->limit / Max(collector->rendezvous->nparticipants, 1));
	if (collector->shared)
	{
		collector->partitioner->create_file = create_shared_run;
		collector->partitioner->arg = collector;
	}
	bhj_partitioner_add_columns(collector->partitioner, bhj_rows_columns(collector->rows),
								collector->rows->count);
	drop_rows(collector);
	MemoryContextSwitchTo(caller);
}

static void
add_rows(Collector *collector, const BhjVector *vectors, BhjSelection selection)
{
	Size limit = collector->exchange->limit;

	while (selection.count > 0 && collector->rows != NULL)
	{
		Size before = collector->counted;

		bhj_rows_append(collector->rows, vectors, &selection, limit / CHECKS_BEFORE_LIMIT);
		collector->counted = bhj_rows_bytes(collector->rows);
		if (pg_atomic_add_fetch_u64(&collector->rendezvous->bytes,
									(int64) (collector->counted - before)) > limit ||
			bhj_rows_exceed(collector->rows, limit))
			fall_back(collector, BHJ_FALLBACK_SIZE);
		follow_fallback(collector);
	}
	if (selection.count > 0)
		bhj_partitioner_add_keyed(collector->partitioner, vectors, selection);
}

static void
run_child(Collector *collector)
{
	BhjExchange *exchange = collector->exchange;
	BhjVector *vectors =
		MemoryContextAlloc(collector->memory, exchange->spec.ncolumns * sizeof(BhjVector));
	Instrumentation *instrument = exchange->node.ss.ps.instrument;
	BhjBatch *batch;

	/* The guard found no probe row, yet a worker did. */
	if (exchange->child == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("rows to be joined with \"%s\" changed during the query",
					   bhj_exchange_relation(exchange)),
				errhint("A function in the query's conditions might have to be marked VOLATILE."));

	if (exchange->child_has_run)
	{
		/* A child that is hidden from core was not told of changed parameters. */
		if (exchange->options->collectors == BHJ_COLLECT_LEADER)
			UpdateChangedParamSet(exchange->child, exchange->child->plan->extParam);
		bhj_input_rescan(exchange->input);
	}
	exchange->child_has_run = true;
	exchange->scope->execution = bhj_next_id();

	while ((batch = bhj_input_next(exchange->input)) != NULL)
	{
		int count = batch->selection.count;

		/* Every operator is strict, so a row with a null key matches nothing. */
		bhj_exprs_eval(exchange->columns, exchange->spec.nkeys, batch, vectors);
		collector->saw_null_key |= batch->selection.count < count;

		pg_atomic_add_fetch_u64(&collector->rendezvous->rows, batch->selection.count);
		if (instrument != NULL)
			instrument->tuplecount += count;
		add_rows(collector, vectors, batch->selection);
	}
	collector->rendezvous->contributions[collector->contribution].saw_null_key =
		collector->saw_null_key;
}

static void
finish_partitions(Collector *collector)
{
	BhjContribution *contribution = &collector->rendezvous->contributions[collector->contribution];
	BhjPartitioner *partitioner = collector->partitioner;

	bhj_partitioner_finish(partitioner);
	contribution->run_bytes = partitioner->bytes;
	contribution->disk_bytes = partitioner->disk_bytes;
	if (collector->shared)
		bhj_partitioner_destroy(partitioner);
	else
		collector->exchange->private_partitions = partitioner;
	collector->partitioner = NULL;
}

/* Leaves this collector's rows where the last one can get them. */
static void
contribute(Collector *collector)
{
	BhjContribution *contribution = &collector->rendezvous->contributions[collector->contribution];

	follow_fallback(collector);
	if (collector->rows != NULL && collector->rows->count > 0)
	{
		dsm_segment *segment = bhj_draft_write_shared(bhj_table_draft_unindexed(collector->rows));

		if (segment != NULL)
		{
			bhj_segment_pin(segment);
			contribution->rows = dsm_segment_handle(segment);
			contribution->counted = collector->counted;
			dsm_detach(segment);
		}
		else
		{
			fall_back(collector, BHJ_FALLBACK_SHARED_MEMORY);
			follow_fallback(collector);
		}
	}

	if (collector->partitioner != NULL)
		finish_partitions(collector);
	else
		drop_rows(collector);
	collector->counted = 0;
	collector->contribution = collector->rendezvous->nparticipants;
}

static void
merge_contribution(Collector *collector, BhjContribution *contribution)
{
	BhjTable *table = bhj_table_open_segment(bhj_segment_attach(contribution->rows));
	BhjReader *reader = bhj_reader_create(table->header->ncolumns);
	const BhjBatch *batch;

	bhj_segment_unpin(contribution->rows);
	contribution->rows = DSM_HANDLE_INVALID;
	pg_atomic_sub_fetch_u64(&collector->rendezvous->bytes, (int64) contribution->counted);

	bhj_reader_start_columns(reader, table->columns, table->header->nrows);
	while ((batch = bhj_reader_next(reader)) != NULL)
		add_rows(collector, bhj_reader_vectors(reader), batch->selection);
	bhj_table_release(table);
}

/* Returns NULL if it had to fall back. */
static BhjTable *
build_table(Collector *collector)
{
	BhjTableDraft *draft;
	dsm_segment *segment;

	collector->rows->saw_null_key = collector->saw_null_key;
	draft = bhj_table_draft(collector->rows, collector->exchange->limit);
	return_memory(collector);
	if (draft != NULL && !collector->shared)
		return bhj_table_open(bhj_draft_write_local(draft));
	if (draft != NULL && (segment = bhj_draft_write_shared(draft)) != NULL)
		return bhj_table_open_segment(segment);

	fall_back(collector, draft == NULL ? BHJ_FALLBACK_SIZE : BHJ_FALLBACK_SHARED_MEMORY);
	follow_fallback(collector);
	return NULL;
}

/* The last collector's part.  Returns NULL if the result is partitions. */
static BhjTable *
finish(Collector *collector)
{
	BhjRendezvous *rendezvous = collector->rendezvous;
	MemoryContext caller = MemoryContextSwitchTo(collector->memory);
	BhjTable *table = NULL;

	if (collector->rows == NULL && collector->partitioner == NULL)
		collector->rows = bhj_rows_create(&collector->exchange->spec, true);
	follow_fallback(collector);
	for (int i = 0; i <= rendezvous->nparticipants; i++)
	{
		collector->saw_null_key |= rendezvous->contributions[i].saw_null_key;
		if (rendezvous->contributions[i].rows != DSM_HANDLE_INVALID)
			merge_contribution(collector, &rendezvous->contributions[i]);
	}
	MemoryContextSwitchTo(caller);

	if (collector->rows != NULL)
		table = build_table(collector);
	if (table == NULL)
		finish_partitions(collector);
	return table;
}

static void
describe(const Collector *collector, const BhjTable *table, BhjBroadcastReport *report)
{
	BhjRendezvous *rendezvous = collector->rendezvous;

	report->rows = pg_atomic_read_u64(&rendezvous->rows);
	if (table != NULL)
	{
		report->strategy = BHJ_STRATEGY_BROADCAST;
		report->layout = table->header->layout;
		report->bytes = table->header->size;
		bhj_stats_count_broadcast(report->bytes);
		return;
	}

	report->strategy = BHJ_STRATEGY_PARTITIONED;
	report->fallback = pg_atomic_read_u32(&rendezvous->fallback);
	for (int i = 0; i <= rendezvous->nparticipants; i++)
	{
		report->bytes += rendezvous->contributions[i].run_bytes;
		report->disk_bytes += rendezvous->contributions[i].disk_bytes;
	}
	bhj_stats_count_fallback();
}

static void
collect(Collector *collector)
{
	BhjExchange *exchange = collector->exchange;
	MemoryContext caller = MemoryContextSwitchTo(collector->memory);
	BhjBroadcastReport report = {0};
	BhjTable *table;
	instr_time clock;

	collector->rows = bhj_rows_create(&exchange->spec, true);
	MemoryContextSwitchTo(caller);

	INSTR_TIME_SET_CURRENT(clock);
	run_child(collector);
	if (!bhj_rendezvous_is_last(collector->rendezvous))
	{
		contribute(collector);
		if (!bhj_rendezvous_leave(collector->rendezvous))
			return;
	}
	report.collect_ms = lap_ms(&clock);
	table = finish(collector);
	report.build_ms = lap_ms(&clock);

	describe(collector, table, &report);
	bhj_exchange_report(exchange, &report);
	bhj_broadcast_replace(exchange->broadcast, table);
	bhj_rendezvous_publish(collector->rendezvous, table != NULL ? table->segment : NULL);
}

static void
collect_or_wait(void *arg)
{
	Collector *collector = arg;
	BhjExchange *exchange = collector->exchange;

	if (bhj_rendezvous_join(collector->rendezvous, exchange->node.ss.ps.plan->plan_node_id,
							exchange->options->collectors == BHJ_COLLECT_ALL))
		collect(collector);
	if (exchange->private_partitions == NULL)
		MemoryContextReset(collector->memory);
	bhj_rendezvous_wait(collector->rendezvous);
}

static const char *
timed_relation(void *arg)
{
	return bhj_exchange_relation(((Collector *) arg)->exchange);
}

static uint64
timed_rows(void *arg)
{
	return pg_atomic_read_u64(&((Collector *) arg)->rendezvous->rows);
}

/*
 * Collects the build side, helps to, or waits until others have.  Afterwards it is in
 * exchange->broadcast->table, in exchange->private_partitions, or published at the rendezvous.
 */
void
bhj_exchange_collect(BhjExchange *exchange)
{
	MemoryContext query_memory = exchange->node.ss.ps.state->es_query_cxt;
	MemoryContext caller = MemoryContextSwitchTo(query_memory);
	Collector collector = {exchange, exchange->rendezvous, exchange->rendezvous != NULL};

	collector.memory = AllocSetContextCreate(query_memory, "bhj collector", ALLOCSET_DEFAULT_SIZES);
	if (collector.shared)
		collector.contribution = ParallelWorkerNumber + 1;
	else
	{
		collector.rendezvous = palloc(bhj_rendezvous_size(1));
		bhj_rendezvous_init(collector.rendezvous, 1, NULL);
	}

	bhj_run_with_timeout(&(BhjTimedWork){collect_or_wait, timed_relation, timed_rows, &collector});

	exchange->saw_row = timed_rows(&collector) > 0;
	exchange->saw_null_key = false;
	for (int i = 0; i < collector.rendezvous->nparticipants; i++)
		exchange->saw_null_key |= collector.rendezvous->contributions[i].saw_null_key;

	if (!collector.shared)
		pfree(collector.rendezvous);
	if (exchange->private_partitions == NULL)
		MemoryContextDelete(collector.memory);
	MemoryContextSwitchTo(caller);
}
