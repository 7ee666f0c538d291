/*
 * estimate.h
 *	  Foresees the table that a build side will become.
 */
#ifndef BHJ_ESTIMATE_H
#define BHJ_ESTIMATE_H

#include "nodes/pathnodes.h"

#include "table/table.h"

typedef struct BhjBuildSide
{
	PlannerInfo *root;
	RelOptInfo *rel;
	Path *path;			/* the relation's cheapest whole, unparameterized path */
	List *hash_clauses; /* OpExprs whose right arguments are the keys */
	List *columns;		/* the Vars and PlaceHolderVars that are read after the lookup */
	bool distinct;		/* as in BhjTableSpec */
	bool flatten;
} BhjBuildSide;

typedef struct BhjEstimate
{
	bool bounded;	   /* false if nothing is known, and the figures below are mere defaults */
	const char *basis; /* EXPLAIN's Estimate Basis */
	double rows;	   /* those that the size allows for */
	double keys;
	BhjLayout layout;
	double bytes;		 /* of the finished table */
	double limit_needed; /* the least run-time limit under which it can be collected and built */
} BhjEstimate;

extern BhjEstimate bhj_estimate_broadcast(const BhjBuildSide *side);

#endif
