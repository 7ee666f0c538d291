/*
 * join.h
 *	  What the planner knows of one broadcast hash join, from its path to its plan.
 */
#ifndef BHJ_JOIN_H
#define BHJ_JOIN_H

#include "executor/plan.h"
#include "planner/estimate/estimate.h"
#include "planner/join_path.h"

/* The part that a pair of relations' serial and parallel paths have in common. */
typedef struct BhjJoin
{
	JoinType type;
	bool null_aware;
	bool hinted;
	bool variable;		/* as in BhjExchangeOptions */
	bool guarded;		/* as in BhjExchangeOptions */
	List *hash_clauses; /* OpExprs, the probe key on the left */
	List *join_filter;	/* RestrictInfos */
	List *output_filter;
	List *inputs; /* the Vars and PlaceHolderVars that the filters and the output need */
	BhjBuildSide build;
	BhjEstimate estimate;
} BhjJoin;

typedef struct BhjJoinPath
{
	CustomPath path; /* custom_paths is the probe side, then the build side */
	const BhjJoin *join;
	BhjCollectors collectors;
	Cost build_cost; /* with the child's */
} BhjJoinPath;

/* join_path.c */
extern const char *bhj_examine_join(const BhjJoinRequest *request, BhjJoin *join);

/* join_clauses.c */
extern OpExpr *bhj_commuted(const OpExpr *clause);
extern const char *bhj_classify_clauses(BhjJoin *join, const BhjJoinRequest *request);
extern const char *bhj_find_inputs(BhjJoin *join, const BhjJoinRequest *request);
extern Expr *bhj_find_input(List *inputs, const Expr *column);
extern Node *bhj_match_inputs(Node *expr, List *inputs);

/* join_plan.c */
extern Plan *bhj_plan_join(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist,
						   List *clauses, List *children);

/* variable_join.c */
extern bool bhj_is_variable(PlannerInfo *root, const RelOptInfo *rel);
extern void bhj_use_variable(BhjJoin *join, BhjDemand demand);
extern void bhj_unfilter_scan(const BhjJoin *join, Plan *scan);

/* leader_build.c */
extern bool bhj_may_be_partial(const BhjJoinRequest *request);
extern Path *bhj_leader_input(const BhjJoinRequest *request, Cost *cost);
extern bool bhj_needs_guard(const BhjJoin *join);
extern bool bhj_may_collect_early(const BhjJoin *join, Path *probe);

#endif
