/*
 * aggregate_plan.c
 *	  Turns a BatchAggregate path into a plan.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/tlist.h"

#include "compat.h"
#include "executor/plan.h"
#include "planner/aggregation.h"
#include "planner/qual_order.h"
#include "planner/scan_plan.h"

typedef struct KeyForms
{
	List *below; /* as the child has them */
	List *above;
} KeyForms;

/* setrefs.c finds a column of the scan tuple only if all of its uses have one form. */
static Node *
use_forms_above(Node *node, KeyForms *forms)
{
	ListCell *below;
	ListCell *above;

	forboth(below, forms->below, above, forms->above)
	{
		if (equal(node, lfirst(below)))
			return copyObject(lfirst(above));
	}
	return expression_tree_mutator(node, use_forms_above, forms);
}

static Plan *
plan_aggregate(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses,
			   List *children)
{
	const BhjAggregation *aggregation = ((BhjAggregatePath *) path)->aggregation;
	Plan *child = bhj_plan_batch_input(root, linitial(children), linitial(path->custom_paths));
	BhjAggregateOptions options = {aggregation->complete};
	KeyForms forms = {(List *) bhj_before_grouping(root, (Node *) aggregation->keys),
					  aggregation->keys};
	CustomScan *scan = makeNode(CustomScan);
	List *columns = (List *) use_forms_above((Node *) child->targetlist, &forms);
	List *inputs = NIL;
	List *grouping_args = NIL;
	ListCell *cell;

	foreach(cell, list_concat_copy(aggregation->aggrefs, aggregation->grouping_funcs))
		columns =
			lappend(columns, makeTargetEntry(copyObject(lfirst(cell)),
											 (AttrNumber) (list_length(columns) + 1), NULL, false));
	foreach(cell, aggregation->aggrefs)
	{
		const Aggref *aggref = lfirst(cell);

		inputs = lappend(inputs, lappend(get_tlist_exprs(aggref->args, true), aggref->aggfilter));
	}
	foreach(cell, aggregation->grouping_funcs)
		grouping_args = lappend(grouping_args, lfirst_node(GroupingFunc, cell)->args);

	scan->methods = &bhj_aggregate_methods;
	scan->custom_scan_tlist = columns;
	scan->custom_exprs = list_make3(aggregation->keys, use_forms_above((Node *) inputs, &forms),
									use_forms_above((Node *) grouping_args, &forms));
	scan->custom_private = list_make3(bhj_make_options(&options, sizeof(options)),
									  aggregation->clauses, aggregation->sets);
	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.lefttree = child;

	/* Above grouping sets, core tests the conditions as they were written. */
	scan->scan.plan.qual = root->parse->groupingSets != NIL ?
							   aggregation->having :
							   bhj_order_quals(root, aggregation->having);
	return &scan->scan.plan;
}

const CustomPathMethods bhj_aggregate_path_methods = {"BatchAggregate", plan_aggregate};
