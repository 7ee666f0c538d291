/*
 * effects.h
 *	  Tells whether it can be noticed that an expression or a plan ran, or how often.
 */
#ifndef BHJ_EFFECTS_H
#define BHJ_EFFECTS_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

extern bool bhj_is_volatile(PlannerInfo *root, Node *expr);
extern bool bhj_has_exec_param(Node *expr);
extern bool bhj_row_can_fail(Node *expr);
extern bool bhj_expr_can_fail(Node *expr);
extern bool bhj_plan_cannot_fail(const Plan *plan);

#endif
