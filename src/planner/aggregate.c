/*
 * aggregate.c
 *	  Offers BatchAggregate wherever a bhj join feeds an aggregation or a DISTINCT.
 *
 * A complete one does the whole job in one process.  A partial one stands under core's Finalize
 * step.  Core calls no hook for that, and serial plans have no relation for it, so the whole stack
 * is made here: BatchAggregate, Gather if it is parallel, and Sort unless Finalize hashes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/tlist.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "compat.h"
#include "planner/aggregate.h"
#include "planner/batch_source.h"
#include "planner/cost.h"
#include "planner/effects.h"
#include "planner/join_path.h"
#include "settings.h"

/* A step of the query that BatchAggregate might take over. */
typedef struct Step
{
	PlannerInfo *root;
	RelOptInfo *input_rel;
	RelOptInfo *rel;
	bool grouped;
	int flags; /* GROUPING_CAN_..., for a Finalize step */
	BhjAggregation whole;
} Step;

static void
find_keys(BhjAggregation *aggregation)
{
	List *tlist = make_tlist_from_pathtarget(aggregation->target);
	List *references = NIL;
	ListCell *cell;

	aggregation->keys = get_sortgrouplist_exprs(aggregation->clauses, tlist);
	foreach(cell, aggregation->clauses)
		references =
			lappend_int(references, (int) lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	if (aggregation->sets == NIL)
		aggregation->sets = list_make1(references);
}

/* equal() ignores which keys a GROUPING() refers to, and takes two equal constants for one. */
static List *
add_grouping_func(List *functions, GroupingFunc *function)
{
	ListCell *cell;

	foreach(cell, functions)
	{
		if (equal(lfirst(cell), function) &&
			equal(lfirst_node(GroupingFunc, cell)->refs, function->refs))
			return functions;
	}
	return lappend(functions, function);
}

/* Finds what the results are computed from, besides the keys. */
static bool
find_outputs(Node *node, BhjAggregation *aggregation)
{
	if (node == NULL || list_member(aggregation->keys, node))
		return false;
	if (IsA(node, Aggref))
		aggregation->aggrefs = list_append_unique(aggregation->aggrefs, node);
	else if (IsA(node, GroupingFunc))
		aggregation->grouping_funcs =
			add_grouping_func(aggregation->grouping_funcs, (GroupingFunc *) node);
	else if (IsA(node, Var) || IsA(node, PlaceHolderVar))
		aggregation->dependents = list_append_unique(aggregation->dependents, node);
	else
		return expression_tree_walker(node, find_outputs, aggregation);
	return false;
}

/* The hash of a name ignores its collation, so equal names may hash differently. */
static bool
has_unhashable_name(Oid type, Oid collation)
{
	TypeCacheEntry *entry =
		lookup_type_cache(getBaseType(type), TYPECACHE_RANGE_INFO | TYPECACHE_MULTIRANGE_INFO);

	check_stack_depth();
	if (entry->type_id == NAMEOID)
		return OidIsValid(collation) && !get_collation_isdeterministic(collation);
	if (type_is_array(entry->type_id))
		return has_unhashable_name(entry->typelem, collation);
	if (entry->rngtype != NULL)
		entry = entry->rngtype;
	if (entry->rngelemtype != NULL)
		return has_unhashable_name(entry->rngelemtype->type_id, entry->rng_collation);

	if (entry->typtype == TYPTYPE_COMPOSITE)
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(entry->type_id, -1);

		for (int i = 0; i < desc->natts; i++)
		{
			Form_pg_attribute field = TupleDescAttr(desc, i);

			if (!field->attisdropped && has_unhashable_name(field->atttypid, field->attcollation))
				return true;
		}
	}
	return false;
}

/*
 * All the groups of a pass are in memory at once, where a sorted plan would have had one.  So a
 * state must not be one that collects its input, as those of unknown size and those that cannot be
 * combined tend to do.
 */
static bool
can_complete_aggregate(const PlannerInfo *root, const Aggref *aggref)
{
	const AggTransInfo *state = list_nth(root->aggtransinfos, aggref->aggtransno);

	if (aggref->aggorder != NIL || AGGKIND_IS_ORDERED_SET(aggref->aggkind))
		return false;
	if (aggref->aggdistinct != NIL)
		return aggref->aggfnoid == F_COUNT_ANY && grouping_is_hashable(aggref->aggdistinct) &&
			   !has_unhashable_name(linitial_oid(aggref->aggargtypes), aggref->inputcollid);
	return OidIsValid(state->combinefn_oid) &&
		   (state->aggtranstype != INTERNALOID || state->aggtransspace > 0);
}

/* setrefs.c would take such expressions for one column. */
static bool
has_duplicates(const List *exprs)
{
	return list_length(list_concat_unique(NIL, exprs)) < list_length(exprs);
}

static bool
can_complete(const Step *step)
{
	const BhjAggregation *whole = &step->whole;
	List *keys = (List *) bhj_before_grouping(step->root, (Node *) whole->keys);
	ListCell *cell;

	if (!grouping_is_hashable(whole->clauses) || (step->grouped && keys == NIL))
		return false;

	/* Each key must be a column of its own, for a set to be able to leave it out. */
	foreach(cell, keys)
	{
		if (!contain_var_clause(lfirst(cell)))
			return false;
	}
	if (list_length(whole->sets) > 1 &&
		(whole->dependents != NIL || has_duplicates(keys) || has_duplicates(whole->grouping_funcs)))
		return false;

	foreach(cell, whole->aggrefs)
	{
		if (!can_complete_aggregate(step->root, lfirst(cell)))
			return false;
	}
	return true;
}

/*
 * Both steps start from the initial value, so it must be one that adds nothing.  Marking an
 * aggregate PARALLEL SAFE promises that; core does not split any other unless it is asked to.
 */
static bool
is_safe_to_split(Oid aggregate)
{
	HeapTuple tuple;
	bool starts_null;

	if (func_parallel(aggregate) == PROPARALLEL_SAFE)
		return true;
	tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggregate));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", aggregate);
	SysCacheGetAttr(AGGFNOID, tuple, Anum_pg_aggregate_agginitval, &starts_null);
	ReleaseSysCache(tuple);
	return starts_null;
}

/*
 * Since 16, array_agg can be split, but its state may not survive that.  A value passed by
 * reference goes through its type's send and receive functions, which can fail and which convert
 * text to the client's encoding.  Older minor releases also garble the nulls of combined arrays.
 */
static bool
has_fragile_state(const Aggref *aggref)
{
	return (aggref->aggfnoid == F_ARRAY_AGG_ANYNONARRAY ||
			aggref->aggfnoid == F_ARRAY_AGG_ANYARRAY) &&
		   !get_typbyval(linitial_oid(aggref->aggargtypes));
}

/* Returns the part below Finalize, or NULL if the step cannot be split. */
static BhjAggregation *
split(const Step *step)
{
	const BhjAggregation *whole = &step->whole;
	BhjAggregation *partial;
	ListCell *cell;

	if (!(step->flags & GROUPING_CAN_PARTIAL_AGG) || whole->grouping_funcs != NIL)
		return NULL;

	partial = palloc(sizeof(BhjAggregation));
	*partial = (BhjAggregation){.target = create_empty_pathtarget(),
								.clauses = whole->clauses,
								.keys = whole->keys,
								.sets = whole->sets,
								.dependents = whole->dependents};
	foreach(cell, whole->aggrefs)
	{
		Aggref *aggref = copyObject(lfirst(cell));

		if (!is_safe_to_split(aggref->aggfnoid) || has_fragile_state(aggref))
			return NULL;
		mark_partial_aggref(aggref, AGGSPLIT_INITIAL_SERIAL);
		partial->aggrefs = lappend(partial->aggrefs, aggref);
	}

	foreach(cell, whole->clauses)
		add_column_to_pathtarget(partial->target,
								 list_nth(whole->keys, foreach_current_index(cell)),
								 lfirst_node(SortGroupClause, cell)->tleSortGroupRef);
	add_new_columns_to_pathtarget(partial->target, partial->dependents);
	add_new_columns_to_pathtarget(partial->target, partial->aggrefs);
	set_pathtarget_cost_width(step->root, partial->target);
	return partial;
}

static bool
gives_join_batches(PlannerInfo *root, Path *path)
{
	List *branches = IsA(path, AppendPath) ? ((AppendPath *) path)->subpaths : list_make1(path);
	ListCell *cell;

	foreach(cell, branches)
	{
		PlannerInfo *level = root;
		const Path *source = bhj_batch_source(&level, lfirst(cell));

		if (source != NULL && bhj_is_join_path(source))
			return true;
	}
	return false;
}

static Path *
cheapest_join(PlannerInfo *root, List *paths)
{
	List *joins = NIL;
	Cost cost;
	ListCell *cell;

	foreach(cell, paths)
	{
		if (gives_join_batches(root, lfirst(cell)))
			joins = lappend(joins, lfirst(cell));
	}
	return bhj_cheapest_input(root, joins, false, &cost);
}

static Path *
make_path(const Step *step, const BhjAggregation *aggregation, Path *input)
{
	BhjAggregatePath *aggregate =
		(BhjAggregatePath *) newNode(sizeof(BhjAggregatePath), T_CustomPath);
	Path *path = &aggregate->path.path;

	aggregate->aggregation = aggregation;
	aggregate->path.methods = &bhj_aggregate_path_methods;
	aggregate->path.custom_paths = list_make1(input);
	path->pathtype = T_CustomScan;
	path->parent = step->rel;
	path->pathtarget = aggregation->target;
	path->parallel_safe = step->rel->consider_parallel && input->parallel_safe;
	bhj_cost_aggregate(step->root, aggregate);
	return path;
}

static Path *
gather(const Step *step, Path *path, const Path *input)
{
	double rows = path->rows * (input->parallel_workers + (parallel_leader_participation ? 1 : 0));

	path->parallel_aware = true;
	path->parallel_workers = input->parallel_workers;
	return (Path *) create_gather_path(step->root, step->rel, path, path->pathtarget, NULL, &rows);
}

static Path *
finalize(const Step *step, Path *input, AggStrategy strategy)
{
	const BhjAggregation *whole = &step->whole;
	AggClauseCosts costs = {0};
	double groups = estimate_num_groups(step->root, whole->keys,
										step->input_rel->cheapest_total_path->rows, NULL, NULL);

	get_agg_clause_costs(step->root, AGGSPLIT_FINAL_DESERIAL, &costs);
	return (Path *) create_agg_path(step->root, step->rel, input, whole->target, strategy,
									AGGSPLIT_FINAL_DESERIAL, whole->clauses, whole->having, &costs,
									Min(groups, input->rows));
}

static List *
finalize_paths(const Step *step, Path *input)
{
	List *pathkeys = bhj_group_pathkeys(step->root);
	List *paths = NIL;

	if (!step->grouped)
		return list_make1(finalize(step, input, AGG_PLAIN));
	if (step->flags & GROUPING_CAN_USE_HASH)
		paths = list_make1(finalize(step, input, AGG_HASHED));
	if (step->flags & GROUPING_CAN_USE_SORT)
	{
		if (pathkeys != NIL)
			input = (Path *) create_sort_path(step->root, step->rel, input, pathkeys, -1);
		paths = lappend(paths, finalize(step, input, AGG_SORTED));
	}
	return paths;
}

static void
add_paths(const Step *step, Path *serial, Path *parallel)
{
	const BhjAggregation *whole = &step->whole;
	double rows = ((Path *) linitial(step->rel->pathlist))->rows;
	List *columns = list_concat(list_concat_copy(whole->keys, whole->dependents), whole->aggrefs);
	const BhjAggregation *partial;
	List *paths = NIL;
	ListCell *cell;

	/* Core's aggregate has no column for each Aggref, so it can have more than a row holds. */
	if (list_length(columns) > MaxTupleAttributeNumber ||
		bhj_is_volatile(step->root, (Node *) columns))
		return;

	partial = split(step);
	if (serial != NULL && can_complete(step))
		paths = list_make1(make_path(step, whole, serial));
	if (serial != NULL && partial != NULL)
		paths = list_concat(paths, finalize_paths(step, make_path(step, partial, serial)));
	if (parallel != NULL && partial != NULL)
		paths = list_concat(
			paths,
			finalize_paths(step, gather(step, make_path(step, partial, parallel), parallel)));

	if (bhj_force && paths != NIL)
		step->rel->pathlist = NIL;
	foreach(cell, paths)
	{
		/* The rest of the plan goes by core's estimate, whatever we hope for. */
		((Path *) lfirst(cell))->rows = rows;
		add_path(step->rel, lfirst(cell));
	}
}

/* Returns false if no bhj join feeds the step. */
static bool
find_inputs(const Step *step, Path **serial, Path **parallel)
{
	if (step->grouped && !enable_hashagg && !bhj_force)
		return false;
	*serial = cheapest_join(step->root, step->input_rel->pathlist);
	*parallel = step->rel->consider_parallel ?
					cheapest_join(step->root, step->input_rel->partial_pathlist) :
					NULL;

	/* If a Gather has displaced the good serial joins, bhj.force must not take a hopeless one. */
	if (*serial != NULL && *parallel != NULL &&
		(*serial)->total_cost > (*parallel)->total_cost * ((*parallel)->parallel_workers + 1))
		*serial = NULL;
	return *serial != NULL || *parallel != NULL;
}

static Step *
make_step(PlannerInfo *root, RelOptInfo *input_rel, RelOptInfo *rel)
{
	Step *step = palloc(sizeof(Step));

	*step = (Step){root, input_rel, rel, .whole.complete = true};
	return step;
}

void
bhj_add_aggregate_paths(PlannerInfo *root, RelOptInfo *input_rel, RelOptInfo *grouped_rel,
						GroupPathExtraData *extra)
{
	Step *step = make_step(root, input_rel, grouped_rel);
	BhjAggregation *whole = &step->whole;
	Path *serial;
	Path *parallel;

	step->grouped = root->parse->groupClause != NIL;
	step->flags = extra->flags;
	if (!find_inputs(step, &serial, &parallel))
		return;

	whole->target = grouped_rel->reltarget;
	whole->having = (List *) extra->havingQual;
	whole->clauses = bhj_group_clause(root);
	whole->sets = root->parse->groupingSets;
	find_keys(whole);
	find_outputs((Node *) list_make2(whole->target->exprs, whole->having), whole);
	add_paths(step, serial, parallel);
}

void
bhj_add_distinct_paths(PlannerInfo *root, RelOptInfo *input_rel, RelOptInfo *distinct_rel)
{
	Step *step = make_step(root, input_rel, distinct_rel);
	BhjAggregation *whole = &step->whole;
	Path *serial;
	Path *parallel;

	step->grouped = true;
	step->flags = GROUPING_CAN_PARTIAL_AGG | GROUPING_CAN_USE_HASH;
	whole->clauses = bhj_distinct_clause(root);
	if (root->parse->hasDistinctOn || whole->clauses == NIL ||
		!grouping_is_hashable(whole->clauses) || !find_inputs(step, &serial, &parallel))
		return;

	whole->target = root->upper_targets[UPPERREL_DISTINCT];
	find_keys(whole);
	whole->dependents = list_difference(whole->target->exprs, whole->keys);
	add_paths(step, serial, parallel);
}
