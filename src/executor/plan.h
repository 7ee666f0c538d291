/*
 * plan.h
 *	  What the planner tells the executor about each of bhj's four nodes.
 *
 * All four are CustomScans with their children in lefttree and righttree, where core's tree
 * walkers and EXPLAIN treat them as they do a Hash Join's.  Expressions go in custom_exprs, so
 * that core resolves their Vars, Params and SubPlans.  The rest is a flat struct of options,
 * which is the first entry of custom_private.
 */
#ifndef BHJ_PLAN_H
#define BHJ_PLAN_H

#include "nodes/extensible.h"
#include "nodes/plannodes.h"

#include "batch/top_n.h"

extern const CustomScanMethods bhj_scan_methods;
extern const CustomScanMethods bhj_join_methods;
extern const CustomScanMethods bhj_exchange_methods;
extern const CustomScanMethods bhj_aggregate_methods;

/* BatchScan: custom_exprs is the filter, in the order that security requires. */
typedef struct BhjScanOptions
{
	bool is_last; /* a worker has nothing else to scan afterwards */
} BhjScanOptions;

/* How much of a node's output is certain to be read. */
typedef enum BhjReading
{
	BHJ_READ_SOME,
	BHJ_READ_AS_STATEMENT, /* all of it, unless the client asks for a few rows at a time */
	BHJ_READ_ALL
} BhjReading;

/* BroadcastHashJoin: its scan tuple is the probe side's columns, then the build side's. */
typedef struct BhjJoinOptions
{
	JoinType type;
	bool null_aware;  /* NOT IN */
	bool build_first; /* nothing is risked by building before the probe side has shown a row */
	BhjReading reading;
	BhjSortBound bound; /* of the sort that it feeds */
} BhjJoinOptions;

typedef enum BhjJoinExprs
{
	BHJ_JOIN_HASH_CLAUSES, /* probe key = build key */
	BHJ_JOIN_FILTER,	   /* decides which rows match */
	BHJ_JOIN_OUTPUT_FILTER /* applies after an outer join has added its nulls */
} BhjJoinExprs;

/* Who runs a BroadcastExchange's child. */
typedef enum BhjCollectors
{
	BHJ_COLLECT_EACH,  /* each process that runs the join, for itself */
	BHJ_COLLECT_ALL,   /* all participants together; the child is partial */
	BHJ_COLLECT_FIRST, /* the participant that comes first */
	BHJ_COLLECT_LEADER /* the leader, before workers start; they may not run the child */
} BhjCollectors;

/* BroadcastExchange: custom_exprs is the build keys. */
typedef struct BhjExchangeOptions
{
	BhjCollectors collectors;
	int participants;
	bool hinted;
	bool variable; /* the child scans a broadcast variable, whose own table can stand in */
	bool guarded;  /* the leader collects only after it has seen that the probe side has a row */
	bool distinct; /* one row for each key is enough */
	int reuse_id;  /* shared by the exchanges of a statement that would build the same; or 0 */
	double estimated_bytes;
} BhjExchangeOptions;

typedef enum BhjExchangePrivate
{
	BHJ_EXCHANGE_OPERATORS = 1, /* OID list, by key */
	BHJ_EXCHANGE_COLLATIONS,	/* likewise */
	BHJ_EXCHANGE_COLUMNS,		/* integer list: the child's columns that the join reads */
	BHJ_EXCHANGE_BASIS,			/* String: of the estimate */
	BHJ_EXCHANGE_RELATION		/* String: what messages call the build side */
} BhjExchangePrivate;

/*
 * BatchAggregate: its scan tuple is the child's columns, then Aggrefs, then GroupingFuncs.  A
 * column that is read but is no key has the value of its group's first row.
 */
typedef struct BhjAggregateOptions
{
	bool complete; /* no Finalize step follows, so each group must come once */
} BhjAggregateOptions;

typedef enum BhjAggregateExprs
{
	BHJ_AGGREGATE_KEYS,			/* columns; in a partial aggregate, also constants */
	BHJ_AGGREGATE_INPUTS,		/* for each Aggref: its arguments, then its FILTER clause or NULL */
	BHJ_AGGREGATE_GROUPING_ARGS /* for each GROUPING(): its arguments, which only EXPLAIN reads */
} BhjAggregateExprs;

typedef enum BhjAggregatePrivate
{
	BHJ_AGGREGATE_CLAUSES = 1, /* the SortGroupClause of each key */
	BHJ_AGGREGATE_SETS		   /* integer lists of their references: the grouping sets, or all */
} BhjAggregatePrivate;

extern void bhj_register_nodes(void);
extern Node *bhj_make_options(const void *options, Size size);
extern void *bhj_options(const Plan *plan);
extern bool bhj_is_node(const Plan *plan, const CustomScanMethods *methods);
extern List *bhj_stock_scan_exprs(const Plan *plan);
extern Size bhj_runtime_limit(bool hinted, int participants);

#endif
