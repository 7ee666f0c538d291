/*
 * cost.c
 *	  What bhj's nodes cost, in core's units.
 *
 * Work on batches is priced as a share of core's own settings, in the proportion that it takes in
 * time: on the machines measured, cpu_tuple_cost stands for about 50 ns and cpu_operator_cost for
 * about 12 ns.  Pages keep most of their price, several times what a cached one takes, so an
 * index nested loop that reads much less of a table keeps its place.
 *
 * A path's cost includes giving rows to a stock parent; a bhj parent takes that off again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "utils/spccache.h"

#include "compat.h"
#include "executor/accumulator.h"
#include "planner/batch_source.h"
#include "planner/cost.h"
#include "planner/join_path.h"
#include "planner/likely_groups.h"

/* For each row, in cpu_tuple_cost. */
#define SCAN_ROW 0.15
#define ADAPT_ROW 0.2
#define EMIT_ROW 0.2
#define SPILL_ROW 0.6
#define APPEND_ROW 0.5 /* core's, which batches save */
#define EMIT_GROUP 1.0
#define FINISH_STATE 2.0
#define SERIALIZE_STATE 10.0 /* and for Finalize to read it back */

/* Once, in cpu_tuple_cost. */
#define START_NODE 500.0

/* Once, in parallel_setup_cost. */
#define START_SEGMENT 0.02

/* For each row, in cpu_operator_cost. */
#define PROBE_POSITION 0.1
#define PROBE_HASH 0.4
#define PROBE_OTHER_KEY 2.0
#define MATCH_COLUMN 0.1
#define COLLECT_COLUMN 0.4
#define INDEX_POSITION 0.3
#define INDEX_HASH 1.5
#define FIND_GROUP 0.3
#define ACCUMULATE 0.15

/* A typed loop's share of an operator's cost.  A dearer expression is taken to call functions. */
#define TYPED_SHARE 0.25
#define MOST_TYPED_OPERATORS 12

/*
 * A page that a BatchScan reads, in seq_page_cost, and the part of that which workers divide.  Any
 * less, and a scan of a cached table would displace cached index lookups that are faster.
 */
#define SCAN_PAGE 0.6
#define SCAN_PAGE_CPU 0.3

/* Beyond this a lookup misses the nearer caches, and costs this many times as much. */
#define CACHE_BYTES (1024.0 * 1024)
#define CACHE_MISS_FACTOR 2.0

/* A build of this many rows leaves the caches and faults in new memory, up to a point. */
#define LARGE_BUILD_ROWS 500000.0
#define LARGE_BUILD_FACTOR 5.0

/* For a group: its slot, each key, each state. */
#define GROUP_BYTES 20
#define GROUP_KEY_BYTES 16
#define GROUP_STATE_BYTES 24

/* As core's get_parallel_divisor, which is static. */
static double
parallel_divisor(int workers)
{
	if (workers == 0)
		return 1;
	return workers + (parallel_leader_participation ? Max(1 - 0.3 * workers, 0) : 0);
}

static Cost
start_cost(bool parallel)
{
	return START_NODE * cpu_tuple_cost + (parallel ? START_SEGMENT * parallel_setup_cost : 0);
}

static Cost
vectorized(Cost per_row)
{
	return per_row - (1 - TYPED_SHARE) * Min(per_row, MOST_TYPED_OPERATORS * cpu_operator_cost);
}

static Cost
vectorized_cost(PlannerInfo *root, List *exprs)
{
	QualCost cost;

	cost_qual_eval(&cost, exprs, root);
	return vectorized(cost.per_tuple);
}

static Cost
scan_saving(const Path *path)
{
	const RelOptInfo *rel = path->parent;
	double divisor = parallel_divisor(path->parallel_workers);
	Cost quals = rel->baserestrictcost.per_tuple;
	Cost page_cost;

	get_tablespace_page_costs(rel->reltablespace, NULL, &page_cost);
	return rel->tuples / divisor * ((1 - SCAN_ROW) * cpu_tuple_cost + quals - vectorized(quals)) +
		   rel->pages * page_cost * (1 - SCAN_PAGE + SCAN_PAGE_CPU * (1 - 1 / divisor));
}

/* What taking batches from a path saves, or if it gives only rows, costs. */
static Cost
input_saving(PlannerInfo *root, const Path *path)
{
	const Path *source = bhj_batch_source(&root, path);
	Cost target;

	if (source == NULL)
		return -path->rows * ADAPT_ROW * cpu_tuple_cost;
	if (source->pathtype == T_SeqScan)
		return scan_saving(source);
	target = source->pathtarget->cost.per_tuple;
	return source->rows * (EMIT_ROW * cpu_tuple_cost + target - vectorized(target));
}

/* The cost of a path's rows as batches. */
Cost
bhj_input_cost(PlannerInfo *root, const Path *path)
{
	Cost own = path->rows * APPEND_ROW * cpu_tuple_cost;
	Cost before = 0;
	Cost after = 0;
	ListCell *cell;

	if (!IsA(path, AppendPath))
		return Max(path->total_cost - input_saving(root, path), path->startup_cost);

	foreach(cell, ((const AppendPath *) path)->subpaths)
	{
		const Path *child = lfirst(cell);
		Cost saving = input_saving(root, child);

		before += child->total_cost;
		after += child->total_cost - saving +
				 (saving < 0 ? child->rows * APPEND_ROW * cpu_tuple_cost : 0);
	}

	/* How a Parallel Append spreads its children over workers stays as core has it. */
	return before > 0 ? Max((path->total_cost - own) * after / before, path->startup_cost) : 0;
}

/* Returns NULL if every path needs parameters, or is unsafe where that matters. */
Path *
bhj_cheapest_input(PlannerInfo *root, List *paths, bool parallel_safe, Cost *cost)
{
	Path *best = NULL;
	ListCell *cell;

	foreach(cell, paths)
	{
		Path *path = lfirst(cell);
		Cost path_cost;

		if (path->param_info != NULL || (parallel_safe && !path->parallel_safe) ||
			(best != NULL && bhj_disabled_nodes(path) > bhj_disabled_nodes(best)))
			continue;
		path_cost = bhj_input_cost(root, path);
		if (best == NULL || path_cost < *cost ||
			bhj_disabled_nodes(path) < bhj_disabled_nodes(best))
		{
			best = path;
			*cost = path_cost;
		}
	}
	return best;
}

/* What a join costs at best, found with no look at statistics. */
Cost
bhj_least_join_cost(const BhjJoinRequest *request, const Path *probe, Cost probe_cost,
					Cost build_cost)
{
	double output_rows = request->joinrel->rows / parallel_divisor(probe->parallel_workers);
	Cost per_probe = PROBE_POSITION * cpu_operator_cost;
	RestrictInfo *clause;

	/* A lone clause is the key.  Mostly, what it costs beyond its operator is the probe side's. */
	if (list_length(request->extra->restrictlist) == 1 &&
		(clause = linitial(request->extra->restrictlist))->eval_cost.startup >= 0)
		per_probe += TYPED_SHARE * Min(Max(clause->eval_cost.per_tuple - cpu_operator_cost, 0),
									   cpu_operator_cost);

	return probe_cost + build_cost + probe->rows * per_probe +
		   start_cost(probe->parallel_workers > 0) +
		   request->innerrel->rows * (COLLECT_COLUMN + INDEX_POSITION) * cpu_operator_cost +
		   output_rows * (MATCH_COLUMN * cpu_operator_cost + EMIT_ROW * cpu_tuple_cost);
}

static Cost
key_cost(PlannerInfo *root, const BhjJoin *join, bool build)
{
	Cost cost = 0;
	ListCell *cell;

	foreach(cell, join->hash_clauses)
	{
		OpExpr *clause = lfirst(cell);
		Expr *key = list_nth(clause->args, build ? 1 : 0);
		double operators = join->estimate.layout != BHJ_LAYOUT_HASH ? PROBE_POSITION :
						   bhj_key_kind(clause->opno, clause->inputcollid) == BHJ_KEY_OTHER ?
																	  PROBE_OTHER_KEY :
																	  PROBE_HASH;

		cost += operators * cpu_operator_cost;
		if (!IsA(key, Var))
			cost += vectorized_cost(root, list_make1(key));
	}
	return cost;
}

/* Until the table is there.  One process merges the rows of a partial child, and indexes them. */
Cost
bhj_build_cost(const BhjJoin *join, const Path *child, Cost child_cost)
{
	double rows = join->build.path->rows;
	int ncolumns = list_length(join->hash_clauses) + list_length(join->build.columns);
	Cost unit = cpu_operator_cost * Min(1 + rows / LARGE_BUILD_ROWS, LARGE_BUILD_FACTOR);
	Cost collect = ncolumns * COLLECT_COLUMN * unit;
	double index = join->estimate.layout == BHJ_LAYOUT_HASH ? INDEX_HASH : INDEX_POSITION;
	Cost cost = child_cost + rows * (collect + index * unit) +
				child->rows * key_cost(join->build.root, join, true);

	if (child->parallel_workers > 0)
		cost += child->rows * collect + START_SEGMENT * parallel_setup_cost;
	return cost;
}

/* The pairs that have equal keys, which the join filter then sees. */
static double
candidate_pairs(const BhjJoinRequest *request, const BhjJoin *join, const Path *probe,
				double output_rows)
{
	double rows_per_key = join->estimate.rows / Max(join->estimate.keys, 1);
	double passed = 1;
	ListCell *cell;

	if (join->type == JOIN_SEMI || join->type == JOIN_ANTI)
		return probe->rows * (join->join_filter == NIL ? 1 : (1 + rows_per_key) / 2);

	/* Taken for a restriction, a clause would have its stable functions called. */
	foreach(cell, join->join_filter)
		passed *=
			clause_selectivity(request->root, lfirst(cell), 0, join->type, request->extra->sjinfo);
	return Max(output_rows, Min(output_rows / Max(passed, 1e-10), probe->rows * rows_per_key));
}

void
bhj_cost_join(const BhjJoinRequest *request, BhjJoinPath *join_path, Cost probe_cost,
			  bool partitioned)
{
	PlannerInfo *root = request->root;
	Path *path = &join_path->path.path;
	const BhjJoin *join = join_path->join;
	const Path *probe = linitial(join_path->path.custom_paths);
	const Path *build = lsecond(join_path->path.custom_paths);
	double miss_factor = join->estimate.bytes > CACHE_BYTES ? CACHE_MISS_FACTOR : 1;
	Cost per_pair =
		(1 + list_length(join->build.columns)) * MATCH_COLUMN * cpu_operator_cost * miss_factor +
		vectorized_cost(root, join->join_filter) + vectorized_cost(root, join->output_filter);
	Cost setup =
		join_path->build_cost + path->pathtarget->cost.startup + start_cost(path->parallel_aware);

	/* A variable is there to be joined, however few the rows. */
	if (join->variable)
		setup = path->pathtarget->cost.startup + join->build.rel->baserestrictcost.startup;
	if (partitioned)
		setup += (probe->rows + join->build.path->rows * 2) * SPILL_ROW * cpu_tuple_cost;

	path->rows = clamp_row_est(path->parent->rows / parallel_divisor(path->parallel_workers));
	path->startup_cost = setup + probe->startup_cost;
	path->total_cost = setup + probe_cost +
					   probe->rows * key_cost(root, join, false) * miss_factor +
					   candidate_pairs(request, join, probe, path->rows) * per_pair +
					   path->rows * (EMIT_ROW * cpu_tuple_cost + path->pathtarget->cost.per_tuple);
	bhj_set_disabled_nodes(path, bhj_disabled_nodes(probe) + bhj_disabled_nodes(build));
}

/* The share of the groups that memory holds at once. */
static double
fitting_share(double groups, int ncolumns, int nstates)
{
	double bytes = GROUP_BYTES + ncolumns * GROUP_KEY_BYTES + nstates * GROUP_STATE_BYTES;

	return Min((double) get_hash_memory_limit() / bytes / groups, 1);
}

/* For one key of a row.  A partial aggregate compares only bytes. */
static Cost
group_key_cost(const SortGroupClause *clause, const Node *key, bool complete)
{
	bool calls = complete && bhj_key_kind(clause->eqop, exprCollation(key)) == BHJ_KEY_OTHER;

	return (calls ? PROBE_OTHER_KEY : FIND_GROUP) * cpu_operator_cost;
}

/* For each row that a count(DISTINCT) sees. */
static Cost
distinct_cost(PlannerInfo *root, const BhjAggregation *aggregation, const Aggref *aggref,
			  double rows)
{
	Expr *argument = linitial_node(TargetEntry, aggref->args)->expr;
	double fitting = fitting_share(bhj_likely_groups(root, aggregation, argument, rows), 2, 0);

	return group_key_cost(linitial(aggref->aggdistinct), (Node *) argument, true) +
		   FIND_GROUP * cpu_operator_cost + (1 - fitting) * SPILL_ROW * cpu_tuple_cost;
}

void
bhj_cost_aggregate(PlannerInfo *root, BhjAggregatePath *aggregate)
{
	const BhjAggregation *aggregation = aggregate->aggregation;
	const Path *input = linitial(aggregate->path.custom_paths);
	Path *path = &aggregate->path.path;
	double rows = input->rows * list_length(aggregation->sets);
	double groups = bhj_likely_groups(root, aggregation, NULL, input->rows);
	double fitting =
		fitting_share(groups, list_length(aggregation->keys) + list_length(aggregation->dependents),
					  list_length(aggregation->aggrefs));
	Cost per_row = 0;
	QualCost output = {0, EMIT_GROUP * cpu_tuple_cost};
	ListCell *cell;
	ListCell *key;

	forboth(cell, aggregation->clauses, key, aggregation->keys)
		per_row += group_key_cost(lfirst(cell), lfirst(key), aggregation->complete);
	foreach(cell, aggregation->aggrefs)
	{
		Aggref *aggref = lfirst(cell);

		per_row += (bhj_aggregate_has_loop(aggref) ? ACCUMULATE : 1) * cpu_operator_cost +
				   vectorized_cost(root, list_make2(aggref->args, aggref->aggfilter));
		if (aggref->aggdistinct != NIL)
			per_row += distinct_cost(root, aggregation, aggref, input->rows);
		if (aggref->aggtranstype == INTERNALOID)
			output.per_tuple +=
				(aggregation->complete ? FINISH_STATE : SERIALIZE_STATE) * cpu_tuple_cost;
	}

	if (aggregation->complete)
	{
		QualCost having;

		cost_qual_eval(&having, aggregation->having, root);
		output.startup = having.startup + path->pathtarget->cost.startup;
		output.per_tuple += having.per_tuple + path->pathtarget->cost.per_tuple;
		per_row += (1 - fitting) * SPILL_ROW * cpu_tuple_cost;
	}
	else if (fitting < 1) /* Only the rows of the groups that are in memory get merged. */
		groups = Max(groups, rows * (1 - fitting / 2));

	path->rows = groups;
	path->startup_cost =
		START_NODE * cpu_tuple_cost + bhj_input_cost(root, input) + rows * per_row + output.startup;
	path->total_cost = path->startup_cost + groups * output.per_tuple;
	bhj_set_disabled_nodes(path, bhj_disabled_nodes(input));
}
