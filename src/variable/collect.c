/*
 * collect.c
 *	  Collects a variable's rows, from its heap or from a query.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "batch/heap.h"
#include "runtime/timeout.h"
#include "settings.h"
#include "variable/collect.h"

typedef struct Collector
{
	DestReceiver receiver;
	BhjRows *rows;
	const char *name;
	bool fits;
	BhjBatchMaker maker;
	BhjVector *vectors;

	const BhjVariable *variable;
	Snapshot snapshot;
	SPIPlanPtr plan;
} Collector;

void
bhj_report_variable_too_large(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("broadcast variable \"%s\" exceeds \"bhj.max_broadcast_size\" (%s)", name,
				   GetConfigOptionByName("bhj.max_broadcast_size", NULL, false)),
			errhint("Select fewer rows or columns, or increase \"bhj.max_broadcast_size\"."));
}

static void
append_batch(Collector *collector)
{
	BhjRows *rows = collector->rows;
	Size limit = bhj_kb_to_bytes(bhj_max_broadcast_size);
	BhjSelection selection = collector->maker.batch.selection;

	selection =
		bhj_select_not_null(collector->vectors, rows->spec->nkeys, selection, selection.rows);
	rows->saw_null_key |= selection.count < collector->maker.batch.selection.count;
	while (selection.count > 0 && collector->fits)
	{
		bhj_rows_append(rows, collector->vectors, &selection, limit - bhj_rows_bytes(rows));
		collector->fits = !bhj_rows_exceed(rows, limit);
	}
}

static void
scan_heap(void *arg)
{
	Collector *collector = arg;
	const BhjVariable *variable = collector->variable;
	TableScanDesc scan =
		table_beginscan_strat(variable->relation, collector->snapshot, 0, NULL, true, false);
	BhjHeapPages *pages = bhj_heap_pages_begin(scan, NULL);
	Bitmapset *wanted = NULL;

	for (int i = 0; i < variable->ncolumns; i++)
		wanted = bms_add_member(wanted, variable->attributes[i] - 1);
	collector->maker.batch.columns =
		bhj_heap_columns(&pages->tuples, RelationGetDescr(variable->relation), wanted);

	while (collector->fits && bhj_heap_pages_next(pages))
	{
		BhjBatch *batch = bhj_batch_begin(&collector->maker);

		batch->selection = bhj_select_all(collector->maker.rows, pages->tuples.count);
		for (int i = 0; i < variable->ncolumns; i++)
			collector->vectors[i] = bhj_batch_vector(batch, variable->attributes[i] - 1);
		append_batch(collector);
	}
	bhj_heap_pages_end(pages);
	table_endscan(scan);
}

static void
start_receiving(DestReceiver *receiver, int operation, TupleDesc desc)
{
	const BhjTableSpec *spec = ((Collector *) receiver)->rows->spec;

	/* The plan may have been made again since the caller looked at its columns. */
	for (int i = 0; i < Max(desc->natts, spec->ncolumns); i++)
	{
		if (desc->natts != spec->ncolumns ||
			TupleDescAttr(desc, i)->attlen != spec->types[i].length ||
			TupleDescAttr(desc, i)->attbyval != spec->types[i].by_value)
			elog(ERROR, "result type of the query has changed");
	}
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *receiver)
{
	Collector *collector = (Collector *) receiver;
	const BhjTableSpec *spec = collector->rows->spec;
	BhjBatch *batch = &collector->maker.batch;
	int row = batch->selection.count;

	slot_getallattrs(slot);
	for (int i = 0; i < spec->ncolumns; i++)
	{
		collector->vectors[i].nulls[row] = slot->tts_isnull[i];
		collector->vectors[i].values[row] =
			slot->tts_isnull[i] ?
				0 :
				bhj_copy_value(slot->tts_values[i], spec->types[i], batch->memory);
	}
	bhj_select_if(&batch->selection, row, true);

	if (batch->selection.count == collector->maker.size)
	{
		append_batch(collector);
		bhj_batch_begin(&collector->maker);
	}
	return collector->fits;
}

static void
finish_receiving(DestReceiver *receiver)
{
	append_batch((Collector *) receiver);
}

static void
run_query(void *arg)
{
	Collector *collector = arg;
	SPIExecuteOptions options = {.read_only = true, .dest = &collector->receiver};
	int result;

	collector->receiver = (DestReceiver){.receiveSlot = receive_row,
										 .rStartup = start_receiving,
										 .rShutdown = finish_receiving,
										 .mydest = DestTuplestore};
	for (int i = 0; i < collector->rows->spec->ncolumns; i++)
		collector->vectors[i] = bhj_vector_create(CurrentMemoryContext);
	bhj_batch_begin(&collector->maker);

	result = SPI_execute_plan_extended(collector->plan, &options);
	if (result < 0)
		elog(ERROR, "SPI_execute_plan_extended failed: %s", SPI_result_code_string(result));
}

static const char *
collected_name(void *arg)
{
	return ((Collector *) arg)->name;
}

static uint64
collected_rows(void *arg)
{
	return ((Collector *) arg)->rows->count;
}

static bool
collect(Collector *collector, void (*run)(void *arg))
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj collector", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);

	collector->fits = true;
	collector->vectors = palloc(collector->rows->spec->ncolumns * sizeof(BhjVector));
	bhj_batch_maker_init(&collector->maker, NULL);
	bhj_run_with_timeout(&(BhjTimedWork){run, collected_name, collected_rows, collector});

	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
	return collector->fits;
}

/* Every row that the snapshot sees, whatever the user's privileges. */
bool
bhj_collect_heap(BhjRows *rows, const BhjVariable *variable, Snapshot snapshot)
{
	Collector collector = {.rows = rows,
						   .name = RelationGetRelationName(variable->relation),
						   .variable = variable,
						   .snapshot = snapshot};

	return collect(&collector, scan_heap);
}

/* Runs the plan under the active snapshot. */
bool
bhj_collect_query(BhjRows *rows, SPIPlanPtr plan, const char *name)
{
	Collector collector = {.rows = rows, .name = name, .plan = plan};

	return collect(&collector, run_query);
}
