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

/* What an estimate rests on.  One that draws on several relations or columns may have several. */
typedef enum BhjGround
{
	BHJ_GROUND_STATISTICS = 1 << 0,
	BHJ_GROUND_DISK = 1 << 1,
	BHJ_GROUND_REMOTE = 1 << 2,
	BHJ_GROUND_COUNTED = 1 << 3,
	BHJ_GROUND_DECLARED = 1 << 4,
	BHJ_GROUND_CORRECTED = 1 << 5,
	BHJ_GROUND_SUBQUERY = 1 << 6,
	BHJ_GROUND_LIMIT = 1 << 7,
	BHJ_GROUND_OPAQUE = 1 << 8,
	BHJ_GROUND_EXPANDED = 1 << 9,
	BHJ_GROUND_VARIABLE = 1 << 10
} BhjGround;

typedef struct BhjEstimate
{
	bool bounded;	   /* false if nothing is known, and the figures below are mere defaults */
	const char *basis; /* EXPLAIN's Estimate Basis */
	int grounds;	   /* the same, as BhjGround flags */
	double rows;	   /* those that the size allows for */
	double keys;
	BhjLayout layout;
	double bytes;		 /* of the finished table */
	double limit_needed; /* the least run-time limit under which it can be collected and built */

	/* The largest column that is no key; the relid is 0 if there is none. */
	Index widest_relid;
	AttrNumber widest_column;
	double widest_bytes;
} BhjEstimate;

extern BhjEstimate bhj_estimate_broadcast(const BhjBuildSide *side);

#endif
