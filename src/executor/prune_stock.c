/*
 * prune_stock.c
 *	  Prunes the partitions that core's own nodes scan, through an index for instance.
 *
 * Such a node cannot ask whether it is needed, so one that is not gets an ExecProcNode function
 * that returns no row, until the next rescan.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/rel.h"

#include "executor/plan.h"
#include "executor/prune.h"

typedef struct StockScan
{
	BhjPruner pruner;
	ExecProcNodeMtd exec;
} StockScan;

/* Ignores a node that scans no partition, or whose absence could be noticed. */
void
bhj_stock_scans_add(BhjStockScans *stock, PlanState *node)
{
	Node *exprs = (Node *) bhj_stock_scan_exprs(node->plan);
	StockScan *scan;

	if (exprs == NULL || !((ScanState *) node)->ss_currentRelation->rd_rel->relispartition ||
		contain_volatile_functions(exprs) || contain_subplans(exprs))
		return;
	scan = palloc(sizeof(StockScan));
	*scan = (StockScan){{(ScanState *) node}, node->ExecProcNodeReal};
	stock->scans = lappend(stock->scans, scan);
}

/* The table's column that an output column is, or less than 0. */
static int
table_column(const Plan *plan, int output)
{
	int column = bhj_plain_column(list_nth_node(TargetEntry, plan->targetlist, output)->expr);

	if (column < 0 || !IsA(plan, IndexOnlyScan))
		return column;
	return bhj_plain_column(
		list_nth_node(TargetEntry, ((const IndexOnlyScan *) plan)->indextlist, column)->expr);
}

/* The filter's keys are these output columns of the Append. */
void
bhj_stock_scans_add_key_filter(BhjStockScans *stock, BhjKeyFilter *filter, const int *columns)
{
	ListCell *cell;

	if (stock->scans != NIL)
		stock->filters = lappend(stock->filters, filter);
	foreach(cell, stock->scans)
	{
		BhjPruner *pruner = &((StockScan *) lfirst(cell))->pruner;
		int *sources = palloc(filter->probe->nkeys * sizeof(int));
		int key = 0;

		while (key < filter->probe->nkeys &&
			   (sources[key] = table_column(pruner->scan->ps.plan, columns[key])) >= 0)
			key++;
		if (key == filter->probe->nkeys)
			bhj_pruner_add(pruner, filter, sources);
	}
}

static TupleTableSlot *
exec_pruned(PlanState *node)
{
	return NULL;
}

/* To be called before each batch.  It acts when another join has got its table. */
void
bhj_stock_scans_prune(BhjStockScans *stock)
{
	int nactive = 0;
	ListCell *cell;

	foreach(cell, stock->filters)
		nactive += ((BhjKeyFilter *) lfirst(cell))->active;
	if (nactive == stock->nactive)
		return;
	stock->nactive = nactive;

	foreach(cell, stock->scans)
	{
		BhjPruner *pruner = &((StockScan *) lfirst(cell))->pruner;

		if (pruner->scan->ps.ExecProcNodeReal != exec_pruned && bhj_pruner_rules_out(pruner))
			ExecSetExecProcNode(&pruner->scan->ps, exec_pruned);
	}
}

void
bhj_stock_scans_rescan(BhjStockScans *stock)
{
	ListCell *cell;

	stock->nactive = 0;
	foreach(cell, stock->scans)
	{
		StockScan *scan = lfirst(cell);

		bhj_pruner_rescan(&scan->pruner);
		ExecSetExecProcNode(&scan->pruner.scan->ps, scan->exec);
	}
}
