/*
 * not_in.h
 *	  Turns NOT IN into a form that the planner makes an anti join of.
 */
#ifndef BHJ_NOT_IN_H
#define BHJ_NOT_IN_H

#include "nodes/pathnodes.h"

/* What the subquery is called once it is a side of a join. */
#define BHJ_NOT_IN_ALIAS "NOT_IN_subquery"

extern bool bhj_has_not_in(Query *query);
extern int bhj_rewrite_not_in(Query *query);
extern bool bhj_not_in_is_guard(PlannerInfo *root);

#endif
