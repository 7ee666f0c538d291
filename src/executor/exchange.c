/*
 * exchange.c
 *	  BroadcastExchange: the plan node.  Its join asks it for a result; it returns no rows.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "storage/spin.h"
#include "utils/memutils.h"

#include "executor/exchange.h"
#include "executor/explain.h"
#include "runtime/segment.h"

static void *
private_item(const BhjExchange *exchange, BhjExchangePrivate item)
{
	return list_nth(((CustomScan *) exchange->node.ss.ps.plan)->custom_private, item);
}

const char *
bhj_exchange_relation(const BhjExchange *exchange)
{
	return strVal(private_item(exchange, BHJ_EXCHANGE_RELATION));
}

/* The table has the keys, then the columns that the join reads and that are not keys already. */
static void
define_table(BhjExchange *exchange, CustomScan *plan)
{
	BhjTableSpec *spec = &exchange->spec;
	List *exprs = list_copy(plan->custom_exprs);
	List *read = private_item(exchange, BHJ_EXCHANGE_COLUMNS);
	int nchild_columns = list_length(plan->scan.plan.targetlist);

	spec->nkeys = list_length(exprs);
	spec->keys = palloc(spec->nkeys * sizeof(BhjKey));
	spec->is_output = palloc0((spec->nkeys + nchild_columns) * sizeof(bool));
	for (int i = 0; i < spec->nkeys; i++)
	{
		Oid type = exprType(list_nth(exprs, i));

		bhj_key_init_build(&spec->keys[i],
						   list_nth_oid(private_item(exchange, BHJ_EXCHANGE_OPERATORS), i),
						   list_nth_oid(private_item(exchange, BHJ_EXCHANGE_COLLATIONS), i));
		bhj_key_set_types(&spec->keys[i], type, type);
	}

	exchange->table_columns = palloc(nchild_columns * sizeof(int));
	for (int i = 0; i < nchild_columns; i++)
	{
		Expr *expr = list_nth_node(TargetEntry, plan->scan.plan.targetlist, i)->expr;
		int column = 0;

		exchange->table_columns[i] = -1;
		if (!list_member_int(read, i))
			continue;
		while (column < list_length(exprs) &&
			   bhj_plain_column(list_nth(exprs, column)) != bhj_plain_column(expr))
			column++;
		if (column == list_length(exprs))
			exprs = lappend(exprs, expr);
		exchange->table_columns[i] = column;
		spec->is_output[column] = true;
	}

	spec->ncolumns = list_length(exprs);
	spec->types = palloc(spec->ncolumns * sizeof(BhjType));
	for (int i = 0; i < spec->ncolumns; i++)
		spec->types[i] = bhj_type(exprType(list_nth(exprs, i)));
	spec->distinct = exchange->options->distinct;

	/* A worker cannot follow a pointer into a temporary table's TOAST table. */
	spec->flatten = exchange->options->collectors == BHJ_COLLECT_LEADER;
	exchange->columns = bhj_expr_compile_list(exchange->scope, exprs);
}

static void
exchange_begin(CustomScanState *node, EState *estate, int eflags)
{
	BhjExchange *exchange = (BhjExchange *) node;
	Plan *plan = node->ss.ps.plan;

	exchange->options = bhj_options(plan);
	exchange->limit = bhj_runtime_limit(exchange->options->hinted, exchange->options->participants);
	exchange->broadcast = bhj_broadcast_for(estate, exchange->options->reuse_id);
	exchange->scope = bhj_expr_scope(&node->ss, false);
	define_table(exchange, (CustomScan *) plan);

	/* Even setting up such a child needs things that a worker lacks. */
	if (exchange->options->collectors == BHJ_COLLECT_LEADER && IsParallelWorker())
		return;

	exchange->child = outerPlanState(node) =
		ExecInitNode(outerPlan(plan), estate, eflags & ~EXEC_FLAG_REWIND);
	exchange->input = bhj_input_create(exchange->child);
}

void
bhj_exchange_report(BhjExchange *exchange, const BhjBroadcastReport *report)
{
	BhjRendezvous *shared = exchange->own_rendezvous;

	if (shared == NULL)
	{
		bhj_report_add(&exchange->report, report);
		return;
	}
	SpinLockAcquire(&shared->mutex);
	bhj_report_add(&shared->report, report);
	SpinLockRelease(&shared->mutex);
}

/* Core numbers a plan's nodes from the top down, and a join's outer side before its inner. */
int
bhj_exchange_probe_nodes(const BhjExchange *exchange)
{
	return exchange->node.ss.ps.plan->plan_node_id - exchange->probe->plan_node_id;
}

void
bhj_exchange_set_probe(BhjExchange *exchange, Plan *probe)
{
	exchange->probe = probe;
	exchange->pruned = palloc0(bhj_exchange_probe_nodes(exchange) * sizeof(bool));
}

void
bhj_exchange_note_pruned(BhjExchange *exchange, const Plan *scan)
{
	bool *flags = exchange->shared_pruned != NULL ? exchange->shared_pruned : exchange->pruned;
	int node = scan->plan_node_id - exchange->probe->plan_node_id;

	Assert(node >= 0 && node < bhj_exchange_probe_nodes(exchange));
	flags[node] = true;
}

/* Each partition counts once, however many processes and rescans have skipped it. */
int
bhj_exchange_count_pruned(const BhjExchange *exchange)
{
	int count = 0;

	for (int node = 0; node < bhj_exchange_probe_nodes(exchange); node++)
		count += exchange->pruned[node];
	return count;
}

static void
obtain(BhjExchange *exchange)
{
	BhjBroadcast *broadcast = exchange->broadcast;
	BhjRendezvous *rendezvous = exchange->rendezvous;
	BhjBroadcastReport reused = {BHJ_STRATEGY_REUSED};

	bhj_broadcast_adopt(broadcast);
	if (exchange->options->variable && bhj_exchange_open_variable(exchange))
		reused.strategy = BHJ_STRATEGY_VARIABLE;
	if (broadcast->table == NULL)
		bhj_exchange_collect(exchange);
	if (broadcast->table == NULL && rendezvous != NULL && rendezvous->table != DSM_HANDLE_INVALID)
		broadcast->table = bhj_table_open_segment(bhj_segment_attach(rendezvous->table));

	if (broadcast->table != NULL)
	{
		const BhjTableHeader *header = broadcast->table->header;

		exchange->table = bhj_table_retain(broadcast->table);
		exchange->saw_row = header->nrows > 0;
		exchange->saw_null_key = header->saw_null_key;
		reused.layout = header->layout;
		reused.rows = header->input_rows;
		reused.bytes = header->size;
	}
	bhj_exchange_report(exchange, &reused);
}

/*
 * Returns the table, for the caller to release, or NULL if the build side is in partitions.  The
 * work is done once, until a parameter that it depends on changes.
 */
BhjTable *
bhj_exchange_get(BhjExchange *exchange)
{
	PlanState *node = &exchange->node.ss.ps;

	if (node->chgParam != NULL)
		ExecReScan(node);

	if (!exchange->ready)
	{
		if (node->instrument != NULL)
			InstrStartNode(node->instrument);
		obtain(exchange);
		if (node->instrument != NULL)
			InstrStopNode(node->instrument, 0);
		exchange->ready = true;
	}
	return exchange->table != NULL ? bhj_table_retain(exchange->table) : NULL;
}

List *
bhj_exchange_open_runs(BhjExchange *exchange, int partition)
{
	const BhjPartitioner *partitions = exchange->private_partitions;

	if (partitions == NULL)
		return bhj_rendezvous_open_runs(exchange->rendezvous, partition);
	return partitions->runs[partition] != NULL ? list_make1(partitions->runs[partition]) : NIL;
}

/* Private runs stay open, for a rescan. */
void
bhj_exchange_close_runs(BhjExchange *exchange, List *runs)
{
	ListCell *cell;

	if (exchange->private_partitions != NULL)
		return;
	foreach(cell, runs)
		BufFileClose(lfirst(cell));
}

/* Drops this node's hold on the result.  A table that others share depends on no parameter. */
void
bhj_exchange_forget(BhjExchange *exchange)
{
	exchange->ready = false;
	bhj_table_release(exchange->table);
	exchange->table = NULL;
	if (exchange->options->reuse_id == 0)
		bhj_broadcast_replace(exchange->broadcast, NULL);
	if (exchange->private_partitions != NULL)
	{
		MemoryContext memory = exchange->private_partitions->memory;

		bhj_partitioner_destroy(exchange->private_partitions);
		MemoryContextDelete(memory);
		exchange->private_partitions = NULL;
	}
}

static TupleTableSlot *
exchange_exec(CustomScanState *node)
{
	elog(ERROR, "BroadcastExchange node does not support ExecProcNode call convention");
	return NULL;
}

static void
exchange_end(CustomScanState *node)
{
	BhjExchange *exchange = (BhjExchange *) node;

	bhj_exchange_forget(exchange);
	bhj_broadcast_replace(exchange->broadcast, NULL);
	ExecEndNode(exchange->scout);
	ExecEndNode(exchange->child);
}

/*
 * A Gather signals each rescan to its parallel-aware nodes through a parameter without a type, also
 * when the statement runs outside parallel mode.  Their rows depend on no other such signal.
 */
static bool
is_only_signalled(const BhjExchange *exchange)
{
	const PlanState *node = &exchange->node.ss.ps;

	for (int id = -1; (id = bms_next_member(node->chgParam, id)) >= 0;)
	{
		if (OidIsValid(list_nth_oid(node->state->es_plannedstmt->paramExecTypes, id)))
			return false;
	}
	return exchange->options->collectors != BHJ_COLLECT_EACH;
}

/* Only called for a changed parameter. */
static void
exchange_rescan(CustomScanState *node)
{
	BhjExchange *exchange = (BhjExchange *) node;

	if (!exchange->gather_decides && !is_only_signalled(exchange))
		bhj_exchange_forget(exchange);
}

static void
explain_result(const BhjExchange *exchange, ExplainState *es)
{
	static const char *const strategies[] = {
		[BHJ_STRATEGY_REUSED] = "reused",
		[BHJ_STRATEGY_VARIABLE] = "variable",
		[BHJ_STRATEGY_BROADCAST] = "broadcast",
		[BHJ_STRATEGY_PARTITIONED] = "partitioned",
	};
	const BhjBroadcastReport *report = &exchange->report;
	bool partitioned = report->strategy == BHJ_STRATEGY_PARTITIONED;

	ExplainPropertyText("Strategy", strategies[report->strategy], es);
	if (partitioned)
		ExplainPropertyText("Fallback Reason",
							report->fallback == BHJ_FALLBACK_SIZE ?
								psprintf("size limit of %zu kB exceeded", exchange->limit / 1024) :
								"shared memory not available",
							es);
	ExplainPropertyText(
		"Table Layout",
		report->layout == BHJ_LAYOUT_NONE ? "partitions" : bhj_layout_name(report->layout), es);
	ExplainPropertyUInteger("Broadcast Rows", NULL, report->rows, es);
	bhj_explain_size("Broadcast Size", (double) report->bytes, es);
	if (partitioned)
		bhj_explain_size("Disk Usage", (double) report->disk_bytes, es);
	if (es->timing)
	{
		ExplainPropertyFloat("Collect Time", "ms", report->collect_ms, 3, es);
		ExplainPropertyFloat("Build Time", "ms", report->build_ms, 3, es);
	}
}

static void
exchange_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	BhjExchange *exchange = (BhjExchange *) node;

	outerPlanState(node) = exchange->child;
	if (exchange->options->collectors == BHJ_COLLECT_LEADER)
		ExplainPropertyText("Collected By", "leader", es);

	/* COSTS OFF hides core's estimates too. */
	if (es->costs)
		bhj_explain_size("Estimated Size", exchange->options->estimated_bytes, es);
	ExplainPropertyText("Estimate Basis", strVal(private_item(exchange, BHJ_EXCHANGE_BASIS)), es);
	if (es->analyze && exchange->report.strategy != BHJ_STRATEGY_NONE)
		explain_result(exchange, es);
}

static Node *
exchange_create(CustomScan *plan)
{
	static const CustomExecMethods methods = {
		.CustomName = "BroadcastExchange",
		.BeginCustomScan = exchange_begin,
		.ExecCustomScan = exchange_exec,
		.EndCustomScan = exchange_end,
		.ReScanCustomScan = exchange_rescan,
		.EstimateDSMCustomScan = bhj_exchange_estimate_dsm,
		.InitializeDSMCustomScan = bhj_exchange_initialize_dsm,
		.ReInitializeDSMCustomScan = bhj_exchange_reinitialize_dsm,
		.InitializeWorkerCustomScan = bhj_exchange_initialize_worker,
		.ShutdownCustomScan = bhj_exchange_shutdown,
		.ExplainCustomScan = exchange_explain,
	};
	CustomScanState *node = (CustomScanState *) newNode(sizeof(BhjExchange), T_CustomScanState);

	node->methods = &methods;
	return (Node *) node;
}

const CustomScanMethods bhj_exchange_methods = {"BroadcastExchange", exchange_create};
