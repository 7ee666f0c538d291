/*
 * explain.c
 *	  EXPLAIN output that bhj's nodes have in common.  Core keeps its own versions static.
 */
#include "postgres.h"

#include <math.h>

#include "nodes/makefuncs.h"
#include "utils/ruleutils.h"

#include "executor/explain.h"

char *
bhj_deparse(Node *expr, PlanState *node, List *ancestors, ExplainState *es)
{
	bool is_scan = ((Scan *) node->plan)->scanrelid > 0;

	return deparse_expression(expr,
							  set_deparse_context_plan(es->deparse_cxt, node->plan, ancestors),
							  es->verbose || !is_scan, false);
}

void
bhj_explain_quals(const char *label, List *quals, PlanState *node, List *ancestors,
				  ExplainState *es)
{
	if (quals != NIL)
		ExplainPropertyText(
			label, bhj_deparse((Node *) make_ands_explicit(quals), node, ancestors, es), es);
}

/* Shows a counter's average for each loop. */
void
bhj_explain_removed(const char *label, BhjNodeCounter counter, PlanState *node, ExplainState *es)
{
	const Instrumentation *instrument = node->instrument;
	double removed;

	if (!es->analyze || instrument == NULL)
		return;
	removed = counter == BHJ_NFILTERED1 ? instrument->nfiltered1 :
			  counter == BHJ_NFILTERED2 ? instrument->nfiltered2 :
										  instrument->ntuples2;
	if (removed > 0 || es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyFloat(label, NULL, instrument->nloops > 0 ? removed / instrument->nloops : 0,
							 0, es);
}

void
bhj_explain_size(const char *label, double bytes, ExplainState *es)
{
	ExplainPropertyFloat(label, "kB", ceil(bytes / 1024), 0, es);
}
