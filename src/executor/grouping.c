/*
 * grouping.c
 *	  Keeps any number of groups within a memory limit, by taking them in passes.
 *
 * When memory is full, rows go on joining the groups that are there, and the others are split
 * into runs by their keys.  Each run is the input of a later pass, so a group is in exactly one.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "batch/expr.h"
#include "executor/grouping.h"

/* The rest is for what the last batch may add, and for the buffers of the runs. */
#define USABLE_MEMORY 0.85
#define RUN_MEMORY 0.25
#define MIN_GROWTH 1.1

/* With less, a pass would hold fewer groups than it makes runs. */
#define MIN_MEMORY ((Size) 128 * 1024)

typedef struct Run
{
	BufFile *file;
	int level;
} Run;

/* Rows are in one group if they are equal as the clause says. */
void
bhj_init_group_key(BhjKey *key, const SortGroupClause *clause, const Node *expr)
{
	bhj_check_execute(get_opcode(clause->eqop), GetUserId());
	bhj_key_init_build(key, clause->eqop, exprCollation(expr));
}

/* For batches of the given columns. */
BhjGrouping *
bhj_grouping_create(const BhjGroupSpec *spec, int ncolumns, BhjType *types, Size memory_limit,
					uint64 *disk_bytes)
{
	BhjGrouping *grouping = palloc0(sizeof(BhjGrouping));

	grouping->memory_limit = Max(memory_limit, MIN_MEMORY);
	grouping->groups = bhj_groups_create(spec, types, grouping->memory_limit);
	grouping->disk_bytes = disk_bytes;
	grouping->memory = CurrentMemoryContext;
	grouping->row_spec = (BhjTableSpec){.ncolumns = ncolumns, .types = types};
	return grouping;
}

/* Makes room for one more batch's groups.  Returns false if the memory is used up. */
bool
bhj_grouping_make_room(BhjGrouping *grouping)
{
	uint32 count = bhj_groups_count(grouping->groups);
	uint32 capacity = bhj_groups_capacity(grouping->groups);
	double used = (double) bhj_groups_bytes(grouping->groups);
	double fitting;

	/* One group gains nothing by waiting. */
	if (count <= 1)
		return true;
	if (grouping->states != NULL)
		used += (double) MemoryContextMemAllocated(grouping->states, true);

	/* Supposing that later groups are like those so far. */
	fitting = count * (double) grouping->memory_limit * USABLE_MEMORY / used;
	if (count + BHJ_BATCH_ROWS <= capacity || count < BHJ_BATCH_ROWS)
		return fitting > count;
	fitting = Min(fitting, Min(capacity * 2.0 + BHJ_BATCH_ROWS, BHJ_MAX_KEYS / 2.0));
	if (fitting < count * MIN_GROWTH + BHJ_BATCH_ROWS)
		return false;
	bhj_groups_reserve(grouping->groups, (uint32) fitting);
	return true;
}

static void
start_overflow(BhjGrouping *grouping)
{
	MemoryContext caller = MemoryContextSwitchTo(grouping->memory);
	int ncolumns = grouping->row_spec.ncolumns;

	if (grouping->reader == NULL)
	{
		grouping->reader = bhj_reader_create(ncolumns);
		grouping->vectors = palloc(ncolumns * sizeof(BhjVector));
	}
	grouping->overflow =
		bhj_partitioner_create(&grouping->row_spec, grouping->level,
							   (Size) ((double) grouping->memory_limit * RUN_MEMORY));
	MemoryContextSwitchTo(caller);
}

static void
put_off(BhjGrouping *grouping, const BhjBatch *batch, BhjSelection selection)
{
	uint32 hashes[BHJ_BATCH_ROWS];

	bhj_groups_hash(grouping->groups, batch, selection, hashes);
	for (int i = 0; i < grouping->row_spec.ncolumns; i++)
		grouping->vectors[i] = bhj_batch_vector(batch, i);
	bhj_partitioner_add(grouping->overflow, hashes, grouping->vectors, selection);
}

/* Returns the rows that belong to this pass, with their groups' numbers.  It may use rows. */
BhjSelection
bhj_grouping_add(BhjGrouping *grouping, const BhjBatch *batch, uint32 *numbers, BhjRow *rows)
{
	BhjRow later_rows[BHJ_BATCH_ROWS];
	BhjSelection now = {rows, 0};
	BhjSelection later = {later_rows, 0};

	if (grouping->overflow == NULL && !bhj_grouping_make_room(grouping))
		start_overflow(grouping);
	bhj_groups_find(grouping->groups, batch, grouping->overflow == NULL, numbers);
	if (grouping->overflow == NULL)
		return batch->selection;

	bhj_foreach_row(row, batch->selection)
	{
		bhj_select_if(&now, row, numbers[row] != BHJ_NO_KEY);
		bhj_select_if(&later, row, numbers[row] == BHJ_NO_KEY);
	}
	if (later.count > 0)
		put_off(grouping, batch, later);
	return now;
}

static void
pop_run(BhjGrouping *grouping)
{
	Run *run = llast(grouping->runs);

	grouping->runs = list_delete_last(grouping->runs);
	BufFileClose(run->file);
	pfree(run);
}

static void
push_overflow(BhjGrouping *grouping)
{
	BhjPartitioner *overflow = grouping->overflow;

	bhj_partitioner_finish(overflow);
	*grouping->disk_bytes += overflow->disk_bytes;
	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		Run *run;

		if (overflow->runs[i] == NULL)
			continue;
		run = palloc(sizeof(Run));
		*run = (Run){overflow->runs[i], grouping->level + 1};
		grouping->runs = lappend(grouping->runs, run);
	}
	pfree(overflow);
	grouping->overflow = NULL;
}

/* Forgets this pass's groups.  Returns true if there is another, whose rows are to be read. */
bool
bhj_grouping_next_pass(BhjGrouping *grouping)
{
	MemoryContext caller = MemoryContextSwitchTo(grouping->memory);

	bhj_groups_clear(grouping->groups);
	if (grouping->level > 0)
		pop_run(grouping);
	if (grouping->overflow != NULL)
		push_overflow(grouping);

	grouping->level = 0;
	if (grouping->runs != NIL)
	{
		Run *run = llast(grouping->runs);

		grouping->level = run->level;
		bhj_reader_start_run(grouping->reader, run->file);
	}
	MemoryContextSwitchTo(caller);
	return grouping->runs != NIL;
}

/* Returns rows to add in a pass other than the first, or NULL at their end. */
const BhjBatch *
bhj_grouping_read(BhjGrouping *grouping)
{
	return bhj_reader_next(grouping->reader);
}

/* Forgets all rows and groups, and starts a first pass. */
void
bhj_grouping_reset(BhjGrouping *grouping)
{
	if (grouping->overflow != NULL)
		bhj_partitioner_destroy(grouping->overflow);
	grouping->overflow = NULL;
	while (grouping->runs != NIL)
		pop_run(grouping);
	grouping->level = 0;
	bhj_groups_clear(grouping->groups);
}
