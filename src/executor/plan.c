/*
 * plan.c
 *	  Registers bhj's plan nodes, and carries their options.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "executor/plan.h"
#include "settings.h"

/* A varlena, so that plans can be copied and sent to workers. */
typedef struct Options
{
	int32 header;
	int64 data[FLEXIBLE_ARRAY_MEMBER];
} Options;

void
bhj_register_nodes(void)
{
	RegisterCustomScanMethods(&bhj_scan_methods);
	RegisterCustomScanMethods(&bhj_join_methods);
	RegisterCustomScanMethods(&bhj_exchange_methods);
	RegisterCustomScanMethods(&bhj_aggregate_methods);
}

Node *
bhj_make_options(const void *options, Size size)
{
	Options *value = palloc0(offsetof(Options, data) + size);

	SET_VARSIZE(value, offsetof(Options, data) + size);
	memcpy(value->data, options, size);
	return (Node *) makeConst(BYTEAOID, -1, InvalidOid, -1, PointerGetDatum(value), false, false);
}

/* The planner may still change them in place. */
void *
bhj_options(const Plan *plan)
{
	const Const *value = linitial_node(Const, ((const CustomScan *) plan)->custom_private);

	return ((Options *) DatumGetPointer(value->constvalue))->data;
}

bool
bhj_is_node(const Plan *plan, const CustomScanMethods *methods)
{
	return plan != NULL && IsA(plan, CustomScan) && ((const CustomScan *) plan)->methods == methods;
}

/* All that one of core's scans of a table evaluates; NIL for any other node. */
List *
bhj_stock_scan_exprs(const Plan *plan)
{
	List *exprs = list_make2(plan->targetlist, plan->qual);

	switch (nodeTag(plan))
	{
		case T_SeqScan:
			return exprs;
		case T_IndexScan:
			return lappend(exprs, ((const IndexScan *) plan)->indexqual);
		case T_IndexOnlyScan:
			return lappend(exprs, ((const IndexOnlyScan *) plan)->indexqual);
		case T_BitmapHeapScan:
			return lappend(exprs, ((const BitmapHeapScan *) plan)->bitmapqualorig);
		default:
			return NIL;
	}
}

/* The size past which a build side is partitioned. */
Size
bhj_runtime_limit(bool hinted, int participants)
{
	Size cap = bhj_kb_to_bytes(bhj_max_broadcast_size);
	Size hash_memory = Min(get_hash_memory_limit(), cap) * participants;

	return hinted ? cap : Min(cap, Max(hash_memory, bhj_kb_to_bytes(bhj_broadcast_threshold)));
}
