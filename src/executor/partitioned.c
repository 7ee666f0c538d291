/*
 * partitioned.c
 *	  Joins a build side that was too large to broadcast, one partition at a time.
 *
 * Each process partitions its own probe rows and joins them to the shared build partitions, with a
 * private table for each, so no process waits for another.  A partition that is still too large is
 * split again.  If that does not help, as with one key that has more rows than fit, it is loaded in
 * chunks and its probe rows are read once for each.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "executor/partitioned.h"
#include "table/reader.h"

/* Allowing this for each row's part of the index keeps building within twice the budget. */
#define INDEX_BYTES_PER_ROW 18

#define MIN_BUDGET ((Size) 32 * 1024)

typedef struct Task
{
	int level; /* of the split that made it; 0 for the exchange's */
	int partition;
	List *build_runs;
	BufFile *probe_run;
	uint64 probe_rows;
	bool divisible;
} Task;

struct BhjPartitionedJoin
{
	MemoryContext memory;
	MemoryContext task_memory;
	BhjMatcher *matcher;
	BhjExchange *exchange;
	Size budget;
	BhjTableSpec probe_spec;
	BhjVector *probe_vectors;
	BhjPartitioner *probe_side; /* until all probe rows have come */

	List *tasks; /* a stack; the last one is running if there is a table */
	BhjTable *table;
	BhjReader *build_reader;
	BhjSelection unloaded; /* of the build reader's batch */
	BhjReader *probe_reader;

	/* For chunks: which probe rows have matched, and which of them the matcher has. */
	uint8 *matched;
	uint64 first_row;
	int nrows;
};

BhjPartitionedJoin *
bhj_partitioned_begin(BhjMatcher *matcher, BhjExchange *exchange, TupleDesc probe_desc)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj partitioned join", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	BhjPartitionedJoin *join = palloc0(sizeof(BhjPartitionedJoin));
	int nprocesses = exchange->rendezvous != NULL ? exchange->rendezvous->nparticipants : 1;

	join->memory = memory;
	join->task_memory = AllocSetContextCreate(memory, "bhj partition", ALLOCSET_DEFAULT_SIZES);
	join->matcher = matcher;
	join->exchange = exchange;

	/* Rows and their table exist together.  The rest is for readers and what malloc holds on to. */
	join->budget = Max(exchange->limit / nprocesses / 4 * 3, MIN_BUDGET);

	join->probe_spec.ncolumns = probe_desc->natts;
	join->probe_spec.types = palloc(probe_desc->natts * sizeof(BhjType));
	for (int i = 0; i < probe_desc->natts; i++)
		join->probe_spec.types[i] = bhj_type(TupleDescAttr(probe_desc, i)->atttypid);
	join->probe_vectors = palloc(probe_desc->natts * sizeof(BhjVector));
	join->probe_side = bhj_partitioner_create(&join->probe_spec, 0, join->budget);
	join->build_reader = bhj_reader_create(exchange->spec.ncolumns);
	join->probe_reader = bhj_reader_create(probe_desc->natts);

	MemoryContextSwitchTo(caller);
	return join;
}

static void
partition_probe_rows(BhjPartitionedJoin *join, BhjPartitioner *partitioner, BhjBatch *batch)
{
	BhjMatcher *matcher = join->matcher;
	uint32 hashes[BHJ_BATCH_ROWS];

	bhj_matcher_eval_keys(matcher, batch);
	bhj_keys_hash(matcher->probe.keys, matcher->probe.nkeys, matcher->key_vectors, batch->selection,
				  hashes);
	for (int i = 0; i < join->probe_spec.ncolumns; i++)
		join->probe_vectors[i] = bhj_batch_vector(batch, i);
	bhj_partitioner_add(partitioner, hashes, join->probe_vectors, batch->selection);
}

/* Takes probe rows.  All of them must be given before the first bhj_partitioned_next. */
void
bhj_partitioned_add(BhjPartitionedJoin *join, BhjBatch *batch)
{
	partition_probe_rows(join, join->probe_side, batch);
}

/* Makes a task of each partition with probe rows.  Without build, the exchange has that side. */
static void
push_tasks(BhjPartitionedJoin *join, BhjPartitioner *build, BhjPartitioner *probe)
{
	uint64 build_rows = 0;

	for (int i = 0; build != NULL && i < BHJ_PARTITIONS; i++)
		build_rows += build->nrows[i];

	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		Task *task;

		if (probe->runs[i] == NULL)
			continue;
		task = palloc(sizeof(Task));
		*task = (Task){probe->level, i, NIL, probe->runs[i], probe->nrows[i], true};
		if (build != NULL && build->runs[i] != NULL)
		{
			task->build_runs = list_make1(build->runs[i]);
			task->divisible = build->nrows[i] <= build_rows / 2;
			build->runs[i] = NULL;
		}
		join->tasks = lappend(join->tasks, task);
	}

	if (build != NULL)
		bhj_partitioner_destroy(build);
	pfree(probe);
}

static void
drop_table(BhjPartitionedJoin *join)
{
	bhj_matcher_use_table(join->matcher, NULL);
	bhj_table_release(join->table);
	join->table = NULL;
}

static void
pop_task(BhjPartitionedJoin *join)
{
	Task *task = llast(join->tasks);

	drop_table(join);
	BufFileClose(task->probe_run);
	if (task->level == 0)
		bhj_exchange_close_runs(join->exchange, task->build_runs);
	else if (task->build_runs != NIL)
		BufFileClose(linitial(task->build_runs));
	list_free(task->build_runs);
	pfree(task);

	join->tasks = list_delete_last(join->tasks);
	join->matched = NULL;
	MemoryContextReset(join->task_memory);
}

static bool
has_unloaded_rows(BhjPartitionedJoin *join)
{
	const BhjBatch *batch;

	if (join->unloaded.count == 0 && (batch = bhj_reader_next(join->build_reader)) != NULL)
		join->unloaded = batch->selection;
	return join->unloaded.count > 0;
}

/* Loads as many of the task's build rows as fit, and at least one. */
static BhjRows *
load_rows(BhjPartitionedJoin *join)
{
	BhjRows *rows = bhj_rows_create(&join->exchange->spec, true);

	while (has_unloaded_rows(join))
	{
		Size index_bytes = (Size) rows->count * INDEX_BYTES_PER_ROW;

		if (index_bytes > join->budget || bhj_rows_exceed(rows, join->budget - index_bytes))
			break;
		bhj_rows_append(rows, bhj_reader_vectors(join->build_reader), &join->unloaded,
						join->budget / 4);
	}
	return rows;
}

static void
split_task(BhjPartitionedJoin *join, BhjRows *loaded)
{
	Task *task = llast(join->tasks);
	BhjPartitioner *build =
		bhj_partitioner_create(&join->exchange->spec, task->level + 1, join->budget);
	BhjPartitioner *probe =
		bhj_partitioner_create(&join->probe_spec, task->level + 1, join->budget);
	BhjBatch *batch;

	bhj_partitioner_add_columns(build, bhj_rows_columns(loaded), loaded->count);
	bhj_rows_destroy(loaded);
	for (; has_unloaded_rows(join); join->unloaded.count = 0)
		bhj_partitioner_add_keyed(build, bhj_reader_vectors(join->build_reader), join->unloaded);
	bhj_partitioner_finish(build);

	bhj_reader_start_run(join->probe_reader, task->probe_run);
	while ((batch = bhj_reader_next(join->probe_reader)) != NULL)
		partition_probe_rows(join, probe, batch);
	bhj_partitioner_finish(probe);

	pop_task(join);
	push_tasks(join, build, probe);
}

/* Builds a table of the rows, and starts on the task's probe rows. */
static void
start_probing(BhjPartitionedJoin *join, BhjRows *rows)
{
	Task *task = llast(join->tasks);
	MemoryContext caller = MemoryContextSwitchTo(join->task_memory);
	bool more = has_unloaded_rows(join);

	join->table = bhj_table_open(bhj_draft_write_local(bhj_table_draft(rows, SIZE_MAX)));
	bhj_rows_destroy(rows);
	bhj_matcher_use_table(join->matcher, join->table);

	if (more && join->matched == NULL && join->matcher->type != JOIN_INNER)
		join->matched =
			palloc_extended(bhj_bitmap_size(task->probe_rows), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	join->matcher->in_chunks = join->matched != NULL;
	join->matcher->last_chunk = !more;
	join->first_row = join->nrows = 0;
	bhj_reader_start_run(join->probe_reader, task->probe_run);
	MemoryContextSwitchTo(caller);
}

static void
start_task(BhjPartitionedJoin *join)
{
	Task *task = llast(join->tasks);
	BhjRows *rows;

	if (task->level == 0)
		task->build_runs = bhj_exchange_open_runs(join->exchange, task->partition);
	if (task->build_runs == NIL && bhj_needs_match(join->matcher->type))
	{
		pop_task(join);
		return;
	}

	bhj_reader_start_runs(join->build_reader, task->build_runs);
	rows = load_rows(join);
	if (has_unloaded_rows(join) && task->divisible)
		split_task(join, rows);
	else
		start_probing(join, rows);
}

static BhjBatch *
read_probe_rows(BhjPartitionedJoin *join)
{
	bool *matched = join->matcher->matched;
	BhjBatch *batch = bhj_reader_next(join->probe_reader);

	if (join->matched == NULL)
		return batch;

	for (int row = 0; row < join->nrows; row++)
		bhj_or_bit(join->matched, join->first_row + row, matched[row]);
	join->first_row += join->nrows;
	join->nrows = batch != NULL ? batch->selection.count : 0;
	for (int row = 0; row < join->nrows; row++)
		matched[row] = bhj_get_bit(join->matched, join->first_row + row);
	return batch;
}

/* Returns probe rows for the table that the matcher now has, or NULL at the end. */
BhjBatch *
bhj_partitioned_next(BhjPartitionedJoin *join)
{
	MemoryContext caller = MemoryContextSwitchTo(join->memory);
	BhjBatch *batch = NULL;

	if (join->probe_side != NULL)
	{
		bhj_partitioner_finish(join->probe_side);
		push_tasks(join, NULL, join->probe_side);
		join->probe_side = NULL;
	}

	while (join->tasks != NIL)
	{
		if (join->table == NULL)
			start_task(join);
		else if ((batch = read_probe_rows(join)) != NULL)
			break;
		else if (join->matcher->last_chunk)
			pop_task(join);
		else
		{
			drop_table(join);
			start_probing(join, load_rows(join));
		}
	}
	MemoryContextSwitchTo(caller);
	return batch;
}

void
bhj_partitioned_end(BhjPartitionedJoin *join)
{
	if (join->probe_side != NULL)
		bhj_partitioner_destroy(join->probe_side);
	while (join->tasks != NIL)
		pop_task(join);
	MemoryContextDelete(join->memory);
}
