/*
 * exchange_parallel.c
 *	  A BroadcastExchange's part in setting up, restarting and ending a parallel query.
 *
 * Before each launch of workers the leader decides whether the last result still holds, offers a
 * table that it has already, and collects a build side that only it may read.  With
 * parallel_leader_participation off, these callbacks are the only code of ours that it runs.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "executor/executor.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "executor/exchange.h"
#include "runtime/segment.h"

typedef struct SavedParam
{
	Datum value;
	bool isnull;
} SavedParam;

/* The values that the exchange's outside parameters had at the last launch. */
typedef struct BhjSavedParams
{
	MemoryContext memory;
	SavedParam params[FLEXIBLE_ARRAY_MEMBER];
} BhjSavedParams;

/*
 * At this point chgParam has not come down from the Gather, and when it does it always includes the
 * Gather's own signal.  So compare values.
 */
static bool
params_have_changed(BhjExchange *exchange)
{
	EState *estate = exchange->node.ss.ps.state;
	const Bitmapset *ids = exchange->node.ss.ps.plan->extParam;
	BhjSavedParams *old = exchange->params;
	MemoryContext memory =
		AllocSetContextCreate(estate->es_query_cxt, "bhj parameters", ALLOCSET_SMALL_SIZES);
	BhjSavedParams *now = MemoryContextAllocZero(
		memory, offsetof(BhjSavedParams, params) + bms_num_members(ids) * sizeof(SavedParam));
	bool changed = false;

	now->memory = memory;
	for (int id = -1, i = 0; (id = bms_next_member(ids, id)) >= 0; i++)
	{
		const ParamExecData *param = &estate->es_param_exec_vals[id];
		Oid type_id = list_nth_oid(estate->es_plannedstmt->paramExecTypes, id);
		SavedParam *saved = &now->params[i];
		BhjType type;

		/* Signals have no type.  A parameter that still awaits its InitPlan has no value. */
		if (!OidIsValid(type_id))
			continue;
		type = bhj_type(type_id);
		saved->isnull = param->isnull || param->execPlan != NULL;
		if (!saved->isnull)
			saved->value = bhj_copy_value(param->value, type, memory);

		changed |= old == NULL || param->execPlan != NULL ||
				   saved->isnull != old->params[i].isnull ||
				   (!saved->isnull &&
					!datumIsEqual(saved->value, old->params[i].value, type.by_value, type.length));
	}

	if (old != NULL)
		MemoryContextDelete(old->memory);
	exchange->params = now;
	return changed;
}

/* Maps a table that workers have published, if the leader has not needed it so far. */
void
bhj_broadcast_adopt(BhjBroadcast *broadcast)
{
	BhjRendezvous *rendezvous = broadcast->rendezvous;

	if (broadcast->table == NULL && rendezvous != NULL && bhj_rendezvous_is_done(rendezvous) &&
		rendezvous->table != DSM_HANDLE_INVALID)
		broadcast->table = bhj_table_open_segment(bhj_segment_attach(rendezvous->table));
}

/* Publishes the table of an earlier run or an identical node, unless shared memory is refused. */
static void
offer_table(BhjBroadcast *broadcast, BhjRendezvous *rendezvous)
{
	BhjTable *table = broadcast->table;

	if (table->segment == NULL)
	{
		dsm_segment *segment = bhj_segment_create(table->header->size);

		if (segment == NULL)
			return;
		memcpy(dsm_segment_address(segment), table->header, table->header->size);
		bhj_broadcast_replace(broadcast, bhj_table_open_segment(segment));
	}
	bhj_rendezvous_publish(rendezvous, broadcast->table->segment);
}

/* Runs the probe side up to its first row, in an instance that shares no scan with the workers. */
static bool
probe_has_row(BhjExchange *exchange)
{
	if (exchange->scout == NULL)
	{
		exchange->scout = ExecInitNode(exchange->probe, exchange->node.ss.ps.state, 0);
		exchange->scout_input = bhj_input_create(exchange->scout);
		bhj_input_limit_look_ahead(exchange->scout_input, false);
	}
	else
	{
		UpdateChangedParamSet(exchange->scout, exchange->probe->extParam);
		bhj_input_rescan(exchange->scout_input);
	}
	return bhj_input_next(exchange->scout_input) != NULL;
}

static void
collect_in_leader(BhjExchange *exchange)
{
	EState *estate = exchange->node.ss.ps.state;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	struct dsa_area *area = estate->es_query_dsa;

	/* What runs here is no part of this Gather, and may have a Gather of its own. */
	estate->es_query_dsa = NULL;
	if (!exchange->options->guarded || probe_has_row(exchange))
	{
		bhj_exchange_forget(exchange);
		bhj_broadcast_replace(exchange->broadcast, NULL);
		bhj_table_release(bhj_exchange_get(exchange));
	}
	MemoryContextSwitchTo(caller);
	estate->es_query_dsa = area;
}

static void
prepare_launch(BhjExchange *exchange)
{
	BhjRendezvous *rendezvous = exchange->rendezvous;

	if (rendezvous == NULL || bhj_rendezvous_is_done(rendezvous))
		return;
	if (exchange->broadcast->table != NULL)
		offer_table(exchange->broadcast, rendezvous);
	if (!bhj_rendezvous_is_done(rendezvous) && exchange->options->collectors == BHJ_COLLECT_LEADER)
		collect_in_leader(exchange);
}

/* Runs after the workers have finished, but also after an error, so it must not fail. */
static void
on_leader_detach(dsm_segment *segment, Datum arg)
{
	BhjExchange *exchange = (BhjExchange *) DatumGetPointer(arg);

	bhj_report_add(&exchange->report, &exchange->own_rendezvous->report);
	for (int node = 0; node < bhj_exchange_probe_nodes(exchange); node++)
		exchange->pruned[node] |= exchange->shared_pruned[node];
	exchange->shared_pruned = NULL;
	if (exchange->broadcast->rendezvous == exchange->own_rendezvous)
	{
		exchange->broadcast->rendezvous = NULL;
		exchange->broadcast->gather = NULL;
	}

	/* Shared partitions go with the segment. */
	if (exchange->rendezvous != NULL && exchange->table == NULL)
		exchange->ready = false;
	exchange->rendezvous = exchange->own_rendezvous = NULL;
	outerPlanState(exchange) = exchange->child;
}

Size
bhj_exchange_estimate_dsm(CustomScanState *node, ParallelContext *pcxt)
{
	/* Core is about to walk the child, and would expect workers to have the same tree. */
	if (((BhjExchange *) node)->options->collectors == BHJ_COLLECT_LEADER)
		outerPlanState(node) = NULL;
	return bhj_rendezvous_size(pcxt->nworkers + 1) +
		   bhj_exchange_probe_nodes((BhjExchange *) node) * sizeof(bool);
}

static void
use_rendezvous(BhjExchange *exchange, BhjRendezvous *own)
{
	exchange->own_rendezvous = own;
	exchange->shared_pruned = (bool *) ((char *) own + bhj_rendezvous_size(own->nparticipants));
	if (exchange->options->collectors != BHJ_COLLECT_EACH)
		exchange->rendezvous = (BhjRendezvous *) ((char *) own + own->partner);
}

void
bhj_exchange_initialize_dsm(CustomScanState *node, ParallelContext *pcxt, void *coordinate)
{
	BhjExchange *exchange = (BhjExchange *) node;
	BhjBroadcast *broadcast = exchange->broadcast;
	BhjRendezvous *own = coordinate;

	exchange->gather_decides = exchange->options->collectors != BHJ_COLLECT_EACH;
	if (exchange->gather_decides &&
		(params_have_changed(exchange) || exchange->private_partitions != NULL))
		bhj_exchange_forget(exchange);

	/* With no segment there will be no workers. */
	if (pcxt->seg == NULL)
		return;

	bhj_rendezvous_init(own, pcxt->nworkers + 1, pcxt->seg);
	on_dsm_detach(pcxt->seg, on_leader_detach, PointerGetDatum(exchange));
	if (exchange->gather_decides)
	{
		bhj_broadcast_adopt(broadcast);
		if (broadcast->gather != pcxt)
			broadcast->rendezvous = own;
		broadcast->gather = pcxt;
		own->partner = (char *) broadcast->rendezvous - (char *) own;
	}
	use_rendezvous(exchange, own);
	memset(exchange->shared_pruned, 0, bhj_exchange_probe_nodes(exchange) * sizeof(bool));
	prepare_launch(exchange);
}

void
bhj_exchange_reinitialize_dsm(CustomScanState *node, ParallelContext *pcxt, void *coordinate)
{
	BhjExchange *exchange = (BhjExchange *) node;

	if (exchange->gather_decides && params_have_changed(exchange))
	{
		bhj_exchange_forget(exchange);
		if (exchange->rendezvous != NULL)
			bhj_rendezvous_reset(exchange->rendezvous);
	}
	prepare_launch(exchange);
}

void
bhj_exchange_initialize_worker(CustomScanState *node, shm_toc *toc, void *coordinate)
{
	bhj_rendezvous_attach(coordinate);
	use_rendezvous((BhjExchange *) node, coordinate);
}

void
bhj_exchange_shutdown(CustomScanState *node)
{
	BhjExchange *exchange = (BhjExchange *) node;

	/* Keep the table for a rescan, which would come with a new segment. */
	bhj_broadcast_adopt(exchange->broadcast);
	ExecShutdownNode(exchange->scout);
	if (outerPlanState(node) == NULL)
		ExecShutdownNode(exchange->child);
}
