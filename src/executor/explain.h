/*
 * explain.h
 *	  EXPLAIN output that bhj's nodes have in common, in the form that core's nodes give it.
 */
#ifndef BHJ_EXPLAIN_H
#define BHJ_EXPLAIN_H

#include "commands/explain.h"

#include "compat.h"

/* The fields of Instrumentation that a node may use as it likes.  Core sums them over workers. */
typedef enum BhjNodeCounter
{
	BHJ_NFILTERED1,
	BHJ_NFILTERED2,
	BHJ_NTUPLES2
} BhjNodeCounter;

extern char *bhj_deparse(Node *expr, PlanState *node, List *ancestors, ExplainState *es);
extern void bhj_explain_quals(const char *label, List *quals, PlanState *node, List *ancestors,
							  ExplainState *es);
extern void bhj_explain_removed(const char *label, BhjNodeCounter counter, PlanState *node,
								ExplainState *es);
extern void bhj_explain_size(const char *label, double bytes, ExplainState *es);

#endif
