/*
 * exchange_variable.c
 *	  Gives a BroadcastExchange the table of a broadcast variable, in place of building one.
 *
 * Each process that runs the join opens the variable for itself, so none waits for another.
 */
#include "postgres.h"

#include "executor/exchange.h"
#include "variable/variable.h"

static AttrNumber
scanned_attribute(const Plan *scan, int column)
{
	return castNode(Var, list_nth_node(TargetEntry, scan->targetlist, column)->expr)->varattno;
}

/* A trigger can be redefined under a lock that does not wait for this query. */
static bool
has_planned_keys(const BhjVariable *variable, const CustomScan *plan)
{
	if (variable->nkeys != list_length(plan->custom_exprs))
		return false;
	for (int i = 0; i < variable->nkeys; i++)
	{
		int column = bhj_plain_column(list_nth(plan->custom_exprs, i));

		if (scanned_attribute(outerPlan(plan), column) != variable->attributes[i])
			return false;
	}
	return true;
}

/* A handle with the exchange's columns.  Its first reference is never released. */
static BhjTable *
make_view(const BhjExchange *exchange, const BhjVariable *variable, const BhjTable *table)
{
	const Plan *scan = outerPlan(exchange->node.ss.ps.plan);
	BhjTable *view = memcpy(palloc(sizeof(BhjTable)), table, sizeof(BhjTable));

	view->references = 1;
	view->columns = palloc(exchange->spec.ncolumns * sizeof(BhjPackedColumn));
	memcpy(view->columns, table->columns, variable->nkeys * sizeof(BhjPackedColumn));
	for (int i = 0; i < list_length(scan->targetlist); i++)
	{
		if (exchange->table_columns[i] >= 0)
			view->columns[exchange->table_columns[i]] =
				table->columns[bhj_variable_column(variable, scanned_attribute(scan, i))];
	}
	return view;
}

/* Returns false if the exchange must run its child after all. */
bool
bhj_exchange_open_variable(BhjExchange *exchange)
{
	EState *estate = exchange->node.ss.ps.state;
	const CustomScan *plan = (CustomScan *) exchange->node.ss.ps.plan;
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	BhjVariable *variable =
		bhj_variable_describe(((ScanState *) exchange->child)->ss_currentRelation);
	BhjTable *table = NULL;

	if (variable != NULL && has_planned_keys(variable, plan))
		table = bhj_variable_open(variable, estate->es_snapshot, estate->es_query_cxt);
	if (table != NULL)
		bhj_broadcast_replace(exchange->broadcast,
							  bhj_table_retain(make_view(exchange, variable, table)));
	MemoryContextSwitchTo(caller);
	return table != NULL;
}
