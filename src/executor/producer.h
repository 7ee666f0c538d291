/*
 * producer.h
 *	  The two ends of a link between plan nodes: one that makes batches, and one that takes them.
 */
#ifndef BHJ_PRODUCER_H
#define BHJ_PRODUCER_H

#include "nodes/extensible.h"

#include "batch/expr.h"
#include "table/table.h"

/* A join's lookup, lent to the scans below it so that rows without a match go early. */
typedef struct BhjKeyFilter
{
	BhjProbe *probe;
	bool active;	 /* does the probe's table hold the whole build side? */
	uint64 batch_id; /* the batch last filtered; the probe has its results */

	/* For pruning partitions. */
	List *clauses; /* the OpExpr of each key */
	struct BhjExchange *exchange;
	bool prunes_only; /* comparing the keys with rows might leak them */
	bool sees_partitions;
} BhjKeyFilter;

typedef struct BhjProducer BhjProducer;

typedef struct BhjProducerMethods
{
	/* Returns a batch of scan tuples that is not empty, or NULL at the end. */
	BhjBatch *(*next)(BhjProducer *producer);

	/* Offers a filter whose keys are these columns of the scan tuple. */
	void (*add_key_filter)(BhjProducer *producer, BhjKeyFilter *filter, const int *columns);

	/* Not all rows will be read, so whatever can fail must see one row at a time. */
	void (*limit_look_ahead)(BhjProducer *producer, bool can_fail_above);
} BhjProducerMethods;

/* What a producer returns from ExecProcNode in place of a row.  Append passes it on untouched. */
typedef struct BhjToken
{
	TupleTableSlot slot;
	BhjBatch *batch;
} BhjToken;

/* BatchScan and BroadcastHashJoin.  They give batches to a BhjInput, and rows to anything else. */
struct BhjProducer
{
	CustomScanState node;
	const BhjProducerMethods *methods;
	BhjExprScope *scope;

	BhjProjection *projection; /* NULL if it gives rows */
	BhjToken token;
	struct BhjRowOutput *rows;
};

/* producer.c */

extern void *bhj_producer_create(Size size, const CustomExecMethods *node_methods,
								 const BhjProducerMethods *methods);
extern TupleTableSlot *bhj_producer_exec(CustomScanState *node);
extern void bhj_producer_rescan(BhjProducer *producer);
extern BhjProducer *bhj_producer_give_batches(PlanState *node);
extern BhjBatch *bhj_token_batch(const TupleTableSlot *slot);

/* input.c */

typedef struct BhjInput BhjInput;

extern BhjInput *bhj_input_create(PlanState *child);
extern BhjBatch *bhj_input_next(BhjInput *input);
extern void bhj_input_rescan(BhjInput *input);
extern void bhj_input_add_key_filter(BhjInput *input, BhjKeyFilter *filter, const int *columns);
extern void bhj_input_limit_look_ahead(BhjInput *input, bool can_fail_above);

#endif
