/*
 * join_path.c
 *	  Decides whether a join can be a broadcast hash join, and makes its paths.
 *
 * This runs for every pairing that the join search tries, so the cheapest tests come first.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "miscadmin.h"
#include "optimizer/cost.h"

#include "compat.h"
#include "planner/cost.h"
#include "planner/scan_plan.h"
#include "settings.h"

#define LATERAL_REFUSAL "one side depends on a LATERAL reference"

/* Key filters run in their measured order anyway, so a slightly better join order is no gain. */
#define REORDER_GAIN 1.02

/* The paths that feed a join, and their costs as batches. */
typedef struct Sides
{
	Path *probe;
	Cost probe_cost;
	Path *build; /* whole */
	Cost build_cost;
	Path *partial_build;
	Cost partial_build_cost;
	bool leader_only; /* workers may not run the build side */
} Sides;

static const CustomPathMethods join_path_methods = {"BroadcastHashJoin", bhj_plan_join};

bool
bhj_is_join_path(const Path *path)
{
	return IsA(path, CustomPath) && ((const CustomPath *) path)->methods == &join_path_methods;
}

static const char *
check_statement(const BhjJoinRequest *request)
{
	const PlannerInfo *root = request->root;
	JoinType type = request->jointype;
	CmdType command = root->parse->commandType;

	if (type != JOIN_INNER && type != JOIN_LEFT && type != JOIN_SEMI && type != JOIN_ANTI)
		return BHJ_KEPT_REFUSAL;

	/* EvalPlanQual would run the join again on substituted rows. */
	if (root->rowMarks != NIL || (command != CMD_SELECT && command != CMD_INSERT))
		return "the statement locks or changes the rows that it joins";
	if (!bms_is_empty(request->joinrel->lateral_relids))
		return "the join depends on a LATERAL reference";

	if (request->demand == BHJ_BY_COST && bhj_broadcast_threshold < 0 &&
		!bhj_is_variable(request->root, request->innerrel))
		return "bhj.broadcast_threshold is -1";
	if (request->demand == BHJ_BY_COST && !enable_hashjoin)
		return "enable_hashjoin is off";
	return NULL;
}

/* Leaves probe NULL if there is no such plan. */
static Sides
find_sides(const BhjJoinRequest *request, bool partial)
{
	RelOptInfo *probe = request->outerrel;
	RelOptInfo *build = request->innerrel;
	PlannerInfo *root = request->root;
	Sides sides = {0};

	if (partial && !bhj_may_be_partial(request))
		return sides;

	sides.build =
		bhj_cheapest_input(root, bhj_input_paths(root, build, false), partial, &sides.build_cost);
	if (partial)
		sides.partial_build = bhj_cheapest_input(root, bhj_input_paths(root, build, true), true,
												 &sides.partial_build_cost);
	sides.leader_only = partial && sides.build == NULL && sides.partial_build == NULL;
	if (sides.leader_only)
		sides.build = bhj_leader_input(request, &sides.build_cost);
	if (sides.build != NULL || sides.partial_build != NULL)
		sides.probe = bhj_cheapest_input(root, bhj_input_paths(root, probe, partial), false,
										 &sides.probe_cost);
	return sides;
}

/* Could a join of these sides be cheaper than the rivals, of which the first is the cheapest? */
static bool
may_win(const BhjJoinRequest *request, const Sides *sides, List *rivals)
{
	Cost build_cost = sides->build != NULL ? sides->build_cost : sides->partial_build_cost;
	Cost least;
	ListCell *cell;

	if (sides->partial_build != NULL)
		build_cost = Min(build_cost, sides->partial_build_cost);
	least = bhj_least_join_cost(request, sides->probe, sides->probe_cost, build_cost);

	foreach(cell, rivals)
	{
		const Path *rival = lfirst(cell);

		if (rival->param_info == NULL)
			return least * (bhj_is_join_path(rival) ? REORDER_GAIN : 1) < rival->total_cost ||
				   bhj_disabled_nodes(rival) > 0;
	}
	return true;
}

/* Core's subplan_is_hashable.  Where it fails, NOT IN takes quadratic time. */
static bool
stock_would_hash(const Path *build)
{
	return build->rows * (MAXALIGN(build->pathtarget->width) + MAXALIGN(SizeofHeapTupleHeader)) <=
		   (double) get_hash_memory_limit();
}

static const char *
check_size(const BhjJoin *join, BhjDemand demand)
{
	const BhjEstimate *estimate = &join->estimate;

	if (demand == BHJ_FORCED || (join->null_aware && !stock_would_hash(join->build.path)))
		return NULL;
	if (estimate->bounded && estimate->bytes > (double) bhj_kb_to_bytes(bhj_max_broadcast_size))
		return "its estimated size exceeds bhj.max_broadcast_size";
	if (demand == BHJ_HINTED)
		return NULL;
	if (!estimate->bounded)
		return "nothing is known of its size";
	if (estimate->bytes > (double) bhj_kb_to_bytes(bhj_broadcast_threshold))
		return "its estimated size exceeds bhj.broadcast_threshold";
	return NULL;
}

static const char *
describe_join(BhjJoin *join, const BhjJoinRequest *request)
{
	const char *refusal;

	join->type = request->jointype;
	join->hinted = request->demand == BHJ_HINTED;
	if ((refusal = bhj_classify_clauses(join, request)) != NULL ||
		(refusal = bhj_find_inputs(join, request)) != NULL)
		return refusal;

	join->build.root = request->root;
	join->build.rel = request->innerrel;
	join->build.path = request->innerrel->cheapest_total_path;
	join->build.hash_clauses = join->hash_clauses;
	join->build.distinct = (join->type == JOIN_SEMI || join->type == JOIN_ANTI) &&
						   join->join_filter == NIL && join->build.columns == NIL;
	join->estimate = bhj_estimate_broadcast(&join->build);
	bhj_use_variable(join, request->demand);
	return join->variable ? NULL : check_size(join, request->demand);
}

/* For bhj.advise(): describes a join, and says what other than cost speaks against it. */
const char *
bhj_examine_join(const BhjJoinRequest *request, BhjJoin *join)
{
	const char *refusal = check_statement(request);

	if (refusal == NULL && find_sides(request, false).probe == NULL)
		refusal = LATERAL_REFUSAL;
	return refusal != NULL ? refusal : describe_join(join, request);
}

static void
choose_collectors(BhjJoinPath *path, const Sides *sides, bool partial)
{
	Path *build = sides->build;

	if (path->join->variable)
	{
		path->collectors = BHJ_COLLECT_EACH;
		path->path.custom_paths = list_make2(sides->probe, path->join->build.path);
		return;
	}

	path->collectors = sides->leader_only ? BHJ_COLLECT_LEADER :
					   partial			  ? BHJ_COLLECT_FIRST :
											BHJ_COLLECT_EACH;
	if (build != NULL)
		path->build_cost = bhj_build_cost(path->join, build, sides->build_cost);
	if (sides->partial_build != NULL)
	{
		Cost cost = bhj_build_cost(path->join, sides->partial_build, sides->partial_build_cost);

		if (build == NULL || cost < path->build_cost)
		{
			build = sides->partial_build;
			path->build_cost = cost;
			path->collectors = BHJ_COLLECT_ALL;
		}
	}

	/* The guard starts the probe side once more. */
	if (path->join->guarded)
		path->build_cost += sides->probe->startup_cost;
	path->path.custom_paths = list_make2(sides->probe, build);
}

/* Returns NULL rather than plan for the fallback unasked. */
static Path *
make_path(const BhjJoinRequest *request, const BhjJoin *join, const Sides *sides, bool partial)
{
	int workers = partial ? sides->probe->parallel_workers : 0;
	bool partitioned =
		join->estimate.limit_needed > (double) bhj_runtime_limit(join->hinted, workers + 1);
	BhjJoinPath *join_path;
	Path *path;

	if (partitioned && request->demand == BHJ_BY_COST && !join->null_aware)
		return NULL;

	join_path = (BhjJoinPath *) newNode(sizeof(BhjJoinPath), T_CustomPath);
	join_path->join = join;
	join_path->path.methods = &join_path_methods;
	join_path->path.flags = CUSTOMPATH_SUPPORT_PROJECTION;
	bhj_set_join_clauses(&join_path->path, request->extra->restrictlist);
	choose_collectors(join_path, sides, partial);

	path = &join_path->path.path;
	path->pathtype = T_CustomScan;
	path->parent = request->joinrel;
	path->pathtarget = request->joinrel->reltarget;
	path->parallel_aware = partial;
	path->parallel_safe = partial || (request->joinrel->consider_parallel &&
									  sides->probe->parallel_safe && sides->build->parallel_safe);
	path->parallel_workers = workers;
	bhj_cost_join(request, join_path, sides->probe_cost, partitioned);
	return path;
}

static Path *
make_partial_path(const BhjJoinRequest *request, const BhjJoin *join, const Sides *sides)
{
	Path *path;

	if (join->variable && !join->build.path->parallel_safe)
		return NULL;
	if (sides->leader_only)
	{
		BhjJoin *early = memcpy(palloc(sizeof(BhjJoin)), join, sizeof(BhjJoin));

		early->guarded = bhj_needs_guard(join);
		if (!bhj_may_collect_early(early, sides->probe))
			return NULL;
		early->build.flatten = true;
		early->estimate = bhj_estimate_broadcast(&early->build);
		if (check_size(early, request->demand) != NULL)
			return NULL;
		join = early;
	}

	/* Core's paths stay safe: each is parallel only if its inputs are. */
	path = make_path(request, join, sides, true);
	request->joinrel->consider_parallel |= path != NULL;
	return path;
}

BhjJoinOffer
bhj_join_paths(const BhjJoinRequest *request)
{
	BhjJoinOffer offer = {.refusal = check_statement(request)};
	Sides serial;
	Sides partial;
	BhjJoin *join;

	if (offer.refusal != NULL)
		return offer;

	serial = find_sides(request, false);
	if (serial.probe == NULL)
		return (BhjJoinOffer){.refusal = LATERAL_REFUSAL};
	partial = find_sides(request, true);

	if (request->demand == BHJ_BY_COST && !bhj_is_variable(request->root, request->innerrel))
	{
		if (!may_win(request, &serial, request->joinrel->pathlist))
			serial.probe = NULL;
		if (partial.probe != NULL &&
			!may_win(request, &partial, request->joinrel->partial_pathlist))
			partial.probe = NULL;
		if (serial.probe == NULL && partial.probe == NULL)
			return (BhjJoinOffer){.refusal = "another plan is cheaper"};
	}

	join = palloc0(sizeof(BhjJoin));
	offer.refusal = describe_join(join, request);
	if (offer.refusal != NULL)
		return offer;

	if (serial.probe != NULL)
		offer.serial = make_path(request, join, &serial, false);
	if (partial.probe != NULL)
		offer.partial = make_partial_path(request, join, &partial);
	if (offer.serial == NULL && offer.partial == NULL)
		offer.refusal = BHJ_MEMORY_REFUSAL;
	return offer;
}
