/*
 * exchange.h
 *	  BroadcastExchange: turns a join's build side into a table, or failing that, into partitions.
 */
#ifndef BHJ_EXCHANGE_H
#define BHJ_EXCHANGE_H

#include "executor/plan.h"
#include "executor/producer.h"
#include "executor/rendezvous.h"
#include "table/partition.h"

/* What this process knows of one build side.  Exchanges with the same reuse_id share it. */
typedef struct BhjBroadcast
{
	BhjTable *table;
	BhjRendezvous *rendezvous; /* in the leader: the latest, while its Gather's memory lasts */
	const void *gather;		   /* whose that is */
} BhjBroadcast;

typedef struct BhjExchange
{
	CustomScanState node;
	const BhjExchangeOptions *options;
	PlanState *child; /* NULL in a worker that may not run it */
	BhjInput *input;
	BhjExprScope *scope;
	bool child_has_run;

	BhjTableSpec spec;
	List *columns;		/* a BhjExpr for each of the table's */
	int *table_columns; /* by the child's column; -1 for one that is not kept */
	Size limit;

	BhjBroadcast *broadcast;
	bool ready; /* is there a result?  It is table, or else partitions */
	BhjTable *table;
	bool saw_null_key;
	bool saw_row;
	BhjPartitioner *private_partitions;

	BhjRendezvous *rendezvous;	   /* NULL unless it collects with other processes */
	BhjRendezvous *own_rendezvous; /* for the report; NULL outside a parallel query */
	BhjBroadcastReport report;

	bool gather_decides; /* whether parameters have changed */
	struct BhjSavedParams *params;

	Plan *probe;	  /* its join's other side */
	PlanState *scout; /* a second instance of that, for a guarded exchange to look into */
	BhjInput *scout_input;

	/* A flag for each node of the probe side: is it a partition that the keys have ruled out? */
	bool *pruned;
	bool *shared_pruned;
} BhjExchange;

/* exchange.c */
extern BhjTable *bhj_exchange_get(BhjExchange *exchange);
extern List *bhj_exchange_open_runs(BhjExchange *exchange, int partition);
extern void bhj_exchange_close_runs(BhjExchange *exchange, List *runs);
extern void bhj_exchange_set_probe(BhjExchange *exchange, Plan *probe);
extern int bhj_exchange_probe_nodes(const BhjExchange *exchange);
extern void bhj_exchange_note_pruned(BhjExchange *exchange, const Plan *scan);
extern int bhj_exchange_count_pruned(const BhjExchange *exchange);
extern void bhj_exchange_forget(BhjExchange *exchange);
extern void bhj_exchange_report(BhjExchange *exchange, const BhjBroadcastReport *report);
extern const char *bhj_exchange_relation(const BhjExchange *exchange);

/* collect.c */
extern void bhj_exchange_collect(BhjExchange *exchange);

/* exchange_variable.c */
extern bool bhj_exchange_open_variable(BhjExchange *exchange);

/* exchange_parallel.c */
extern Size bhj_exchange_estimate_dsm(CustomScanState *node, ParallelContext *pcxt);
extern void bhj_exchange_initialize_dsm(CustomScanState *node, ParallelContext *pcxt,
										void *coordinate);
extern void bhj_exchange_reinitialize_dsm(CustomScanState *node, ParallelContext *pcxt,
										  void *coordinate);
extern void bhj_exchange_initialize_worker(CustomScanState *node, shm_toc *toc, void *coordinate);
extern void bhj_exchange_shutdown(CustomScanState *node);
extern void bhj_broadcast_adopt(BhjBroadcast *broadcast);

/* reuse.c */
extern BhjBroadcast *bhj_broadcast_for(EState *estate, int reuse_id);
extern void bhj_broadcast_replace(BhjBroadcast *broadcast, BhjTable *table);

#endif
