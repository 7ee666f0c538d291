/*
 * aggregation.h
 *	  What a BatchAggregate path computes.
 */
#ifndef BHJ_AGGREGATION_H
#define BHJ_AGGREGATION_H

#include "nodes/pathnodes.h"
#include "nodes/extensible.h"

typedef struct BhjAggregation
{
	bool complete;		/* no Finalize step follows */
	PathTarget *target; /* what it gives */
	List *having;		/* NIL unless it is complete */
	List *clauses;		/* the SortGroupClause of each key */
	List *keys;			/* as the target has them */
	List *sets;			/* integer lists of the clauses' references; one without grouping sets */
	List *dependents;	/* the other columns that are read, which the keys determine */
	List *aggrefs;
	List *grouping_funcs;
} BhjAggregation;

typedef struct BhjAggregatePath
{
	CustomPath path;
	const BhjAggregation *aggregation;
} BhjAggregatePath;

/* aggregate_plan.c */
extern const CustomPathMethods bhj_aggregate_path_methods;

#endif
