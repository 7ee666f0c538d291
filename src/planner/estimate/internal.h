/*
 * internal.h
 *	  What the parts of the estimator share.
 */
#ifndef BHJ_ESTIMATE_INTERNAL_H
#define BHJ_ESTIMATE_INTERNAL_H

#include <math.h>

#include "planner/estimate/estimate.h"

/* The rows of a relation, with no credit for filters whose selectivity is a mere default. */
typedef struct BhjRowBound
{
	double rows;	   /* infinite if nothing is known */
	double unfiltered; /* before a base relation's own filters */
	int grounds;
} BhjRowBound;

/* How a variable-length value is held. */
typedef enum BhjValueForm
{
	BHJ_FORM_STORED,  /* as in its tuple: perhaps compressed, perhaps a TOAST pointer */
	BHJ_FORM_FLAT,	  /* fetched from TOAST, but still compressed */
	BHJ_FORM_EXPANDED /* as a function sees it */
} BhjValueForm;

/* The values that an expression takes over some rows. */
typedef struct BhjProfile
{
	double rows;
	double null_fraction;
	double distinct; /* NULL aside; as many as there could be, unless distinct_known */
	bool distinct_known;
	int64 min; /* of a type passed by value, as Datums */
	int64 max;
	bool dense;		   /* every number from min to max occurs */
	double width;	   /* of a value passed by reference; 0 for the other types */
	bool short_header; /* the width counts the one-byte header that a value gets in a tuple */

	/* If set, the width is that of a whole row, which the columns with the same owner share. */
	const void *width_owner;
	int grounds;
} BhjProfile;

/* cache.c */

typedef struct BhjCachedProfile
{
	Node *expression;
	BhjValueForm form;
	BhjProfile profile;
} BhjCachedProfile;

typedef struct BhjRelCache
{
	bool has_bound;
	BhjRowBound bound;
	List *known_filters; /* the RestrictInfos that the bound allows for */
	List *profiles;		 /* BhjCachedProfiles of Vars */
} BhjRelCache;

typedef struct BhjQueryCache
{
	PlannerInfo *root;
	bool doubts_listed;	 /* the next two are filled in */
	List *opaque_joins;	 /* RestrictInfos */
	List *blind_classes; /* equivalence classes with members that lack statistics */
	List *profiles;		 /* BhjCachedProfiles of expressions other than Vars */
	BhjRelCache rels[FLEXIBLE_ARRAY_MEMBER];
} BhjQueryCache;

extern BhjQueryCache *bhj_query_cache(PlannerInfo *root);
extern bool bhj_descend(PlannerInfo *root);
extern void bhj_ascend(PlannerInfo *root);

/* filters.c */

extern bool bhj_has_statistics(PlannerInfo *root, Node *expression);
extern bool bhj_filter_is_opaque(PlannerInfo *root, Node *clause, Index relid, bool remote);
extern bool bhj_join_clause_is_opaque(PlannerInfo *root, Node *clause);
extern void bhj_apply_filters(PlannerInfo *root, Var *var, List *filters, BhjProfile *profile);

/* rows.c */

extern BhjRowBound bhj_bound_rows(PlannerInfo *root, RelOptInfo *rel);
extern BhjRowBound bhj_bound_query(PlannerInfo *subroot);
extern BhjRowBound bhj_bound_query_input(PlannerInfo *subroot);
extern double bhj_function_rows(PlannerInfo *root, Node *call, int *grounds);
extern PlannerInfo *bhj_subquery_root(PlannerInfo *root, RelOptInfo *rel);
extern List *bhj_live_children(PlannerInfo *root, RelOptInfo *rel);

/* columns.c */

extern BhjProfile bhj_profile(PlannerInfo *root, Node *expression, BhjValueForm form);
extern BhjProfile bhj_default_profile(Node *expression, double rows);
extern bool bhj_statistics_profile(PlannerInfo *root, Node *expression, BhjProfile *profile);
extern void bhj_resize_profile(BhjProfile *profile, double rows);
extern double bhj_count_groups(PlannerInfo *root, List *expressions, double rows);

/* exprs.c */

extern BhjProfile bhj_computed_profile(PlannerInfo *root, Node *expression, BhjValueForm form);

/* toast.c */

extern double bhj_toast_growth(Oid relid, AttrNumber column, BhjValueForm form, double tuples);

static inline double
bhj_profile_values(const BhjProfile *profile)
{
	return profile->null_fraction < 1 ? profile->rows * (1 - profile->null_fraction) : 0;
}

static inline double
bhj_profile_positions(const BhjProfile *profile)
{
	return (double) ((uint64) profile->max - (uint64) profile->min) + 1;
}

/* Statistics are kept as float4, hence the margin. */
static inline bool
bhj_profile_is_unique(const BhjProfile *profile)
{
	return profile->distinct >= bhj_profile_values(profile) * 0.9999;
}

static inline Node *
bhj_strip_labels(Node *node)
{
	while (IsA(node, RelabelType) || IsA(node, PlaceHolderVar) || IsA(node, CoerceToDomain))
		node = (Node *) (IsA(node, RelabelType)	   ? ((RelabelType *) node)->arg :
						 IsA(node, PlaceHolderVar) ? ((PlaceHolderVar *) node)->phexpr :
													 ((CoerceToDomain *) node)->arg);
	return node;
}

#endif
