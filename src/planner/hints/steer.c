/*
 * steer.c
 *	  Adds bhj's paths to join relations, and enforces hints and bhj.force.
 *
 * Core builds a join relation from many pairings of an outer and an inner side, and keeps the
 * cheapest paths.  To steer it without falsifying costs, each way of joining a pairing gets a rank:
 * the weight of the hints followed by that join and by the joins inside its two sides.  A relation
 * keeps only the paths of the highest rank seen, and among those cost decides as usual.  The join
 * search thus arrives at the cheapest plan of those that follow the most hints, in any join order.
 *
 * The join hook runs after core has added a pairing's paths, and by then add_path() may have freed
 * ours, or rejected ones that we need.  So a ranked relation's paths are kept here and core gets
 * copies, and core's paths for a pairing are generated a second time, into empty lists.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "optimizer/cost.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "planner/children.h"
#include "planner/hints/steer.h"
#include "planner/join.h"
#include "settings.h"

/*
 * A rank is a row of counters, so that one hint outweighs any plausible number of lesser ones.
 * From the bottom: bhj.force, hash joins built on the hinted side, and a counter for each priority.
 */
#define RANK_BITS 6
#define RANK_FORCED UINT64CONST(1)
#define RANK_HASH_BUILD_SIDE (RANK_FORCED << 1)
#define RANK_LOWEST_HINT (RANK_HASH_BUILD_SIDE << RANK_BITS)

/* Stands for any method where a BhjHintKind is expected. */
#define ANY_METHOD BHJ_JOIN_METHODS

/* What the cost of a GEQO trial that follows every hint is multiplied by. */
#define TRIAL_DISCOUNT 1e-250

typedef struct Rank
{
	uint64 weight;
	int hints;
} Rank;

typedef struct PathLists
{
	List *serial;
	List *partial;
} PathLists;

/* A join relation of more than zero rank. */
typedef struct RankedRel
{
	RelOptInfo *rel; /* hash key */
	Rank rank;
	PathLists paths;
} RankedRel;

/* One query level. */
typedef struct Level
{
	PlannerInfo *root;
	List *sides;  /* of BhjHintedSide */
	HTAB *ranked; /* of RankedRel */

	/* GEQO builds each trial plan in a memory context that it then deletes. */
	HTAB *ranked_in_trial;
	MemoryContextCallback end_of_trial;
} Level;

static const NodeTag method_path_tags[BHJ_JOIN_METHODS] = {
	[BHJ_HINT_MERGE] = T_MergePath,
	[BHJ_HINT_HASH] = T_HashPath,
	[BHJ_HINT_NESTED_LOOP] = T_NestPath,
};

static const char *const method_refusals[BHJ_JOIN_METHODS] = {
	[BHJ_HINT_MERGE] = "the join has no condition that a merge join can use",
	[BHJ_HINT_HASH] = "the join has no condition that a hash join can use",
	[BHJ_HINT_NESTED_LOOP] = "a nested loop cannot run a full join",
};

static Level *
find_level(BhjSteering *steering, PlannerInfo *root)
{
	MemoryContext caller;
	Level *level;

	for (int i = list_length(steering->levels) - 1; i >= 0; i--)
	{
		level = list_nth(steering->levels, i);
		if (level->root == root)
			return level;
	}

	caller = MemoryContextSwitchTo(steering->context);
	level = palloc0(sizeof(Level));
	level->root = root;
	if (steering->hints != NULL)
		level->sides = bhj_find_hinted_sides(steering->hints, root);
	steering->levels = lappend(steering->levels, level);
	MemoryContextSwitchTo(caller);

	return level;
}

static bool
is_in_trial(const Level *level, RelOptInfo *rel)
{
	return GetMemoryChunkContext(rel) != level->root->planner_cxt;
}

static void
forget_trial(void *level)
{
	((Level *) level)->ranked_in_trial = NULL;
}

static RankedRel *
find_ranked(const Level *level, RelOptInfo *rel)
{
	HTAB *table = is_in_trial(level, rel) ? level->ranked_in_trial : level->ranked;

	return table != NULL ? hash_search(table, &rel, HASH_FIND, NULL) : NULL;
}

static RankedRel *
enter_ranked(Level *level, RelOptInfo *rel)
{
	bool in_trial = is_in_trial(level, rel);
	HTAB **table = in_trial ? &level->ranked_in_trial : &level->ranked;

	if (*table == NULL)
	{
		HASHCTL control = {.keysize = sizeof(RelOptInfo *),
						   .entrysize = sizeof(RankedRel),
						   .hcxt = GetMemoryChunkContext(rel)};

		*table =
			hash_create("bhj ranked joins", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		if (in_trial)
		{
			level->end_of_trial.func = forget_trial;
			level->end_of_trial.arg = level;
			MemoryContextRegisterResetCallback(control.hcxt, &level->end_of_trial);
		}
	}
	return hash_search(*table, &rel, HASH_ENTER, NULL);
}

/* The base relations in a relation; for a partition or a join of partitions, their parents. */
static Relids
base_relids(const Level *level, const RelOptInfo *rel)
{
	return bms_intersect(IS_OTHER_REL(rel) ? rel->top_parent_relids : rel->relids,
						 level->root->all_baserels);
}

/* Smaller is stronger.  Any comment outranks the setting, being the more specific. */
static int
priority(const BhjHint *hint)
{
	return hint->kind + (hint->from_setting ? BHJ_HINT_NO_BROADCAST + 1 : 0);
}

static uint64
weight(const BhjHint *hint)
{
	int counter = (hint->from_setting ? 1 : 2) * BHJ_JOIN_METHODS - 1 - hint->kind;

	return RANK_LOWEST_HINT << (counter * RANK_BITS);
}

/* Would joining these sides by the method that this hint asks for follow it? */
static bool
would_follow(const BhjHintedSide *side, Relids outer, Relids inner)
{
	return bms_equal(side->relids, inner) ||
		   (side->hint->kind != BHJ_HINT_BROADCAST && bms_equal(side->relids, outer));
}

/* Would broadcasting the inner side go against this hint?  Joins inside its side are free. */
static bool
forbids_broadcast(const BhjHintedSide *side, Relids outer, Relids inner)
{
	return side->hint->kind == BHJ_HINT_NO_BROADCAST && bms_overlap(side->relids, inner) &&
		   !(bms_is_subset(inner, side->relids) && bms_is_subset(outer, side->relids));
}

/* Returns the BROADCAST or NO_BROADCAST hint that decides about a pairing's inner side, if any. */
BhjHint *
bhj_find_broadcast_hint(BhjSteering *steering, const BhjJoinRequest *request)
{
	Level *level = find_level(steering, request->root);
	Relids outer = base_relids(level, request->outerrel);
	Relids inner = base_relids(level, request->innerrel);
	BhjHint *strongest = NULL;
	ListCell *cell;

	foreach(cell, level->sides)
	{
		BhjHintedSide *side = lfirst(cell);

		if (((side->hint->kind == BHJ_HINT_BROADCAST && would_follow(side, outer, inner)) ||
			 forbids_broadcast(side, outer, inner)) &&
			(strongest == NULL || priority(side->hint) < priority(strongest)))
			strongest = side->hint;
	}
	return strongest;
}

/* Returns the hints that this method would follow, and adds their weights to a rank. */
static List *
add_hints_to_rank(const Level *level, const BhjJoinRequest *request, BhjHintKind method, Rank *rank)
{
	Relids outer = base_relids(level, request->outerrel);
	Relids inner = base_relids(level, request->innerrel);
	List *hints = NIL;
	ListCell *cell;

	foreach(cell, level->sides)
	{
		BhjHintedSide *side = lfirst(cell);

		if (side->hint->kind != method)
			continue;
		if (bms_equal(side->relids, outer))
			bhj_advance_hint(side->hint, BHJ_HINT_PAIRED);
		if (!would_follow(side, outer, inner))
			continue;

		hints = lappend(hints, side->hint);
		rank->hints++;
		rank->weight += weight(side->hint);
		if (method == BHJ_HINT_HASH && bms_equal(side->relids, inner))
			rank->weight += RANK_HASH_BUILD_SIDE;
	}
	return hints;
}

/* The hints followed inside the two sides.  bhj.force speaks for one join relation only. */
static Rank
inherited_rank(const Level *level, const BhjJoinRequest *request)
{
	RankedRel *sides[] = {find_ranked(level, request->outerrel),
						  find_ranked(level, request->innerrel)};
	Rank rank = {0};

	for (int i = 0; i < lengthof(sides); i++)
	{
		if (sides[i] == NULL)
			continue;
		rank.weight += sides[i]->rank.weight & ~RANK_FORCED;
		rank.hints += sides[i]->rank.hints;
	}
	return rank;
}

/* Gives a relation other path lists, and returns the ones that it had. */
static PathLists
swap_paths(RelOptInfo *rel, PathLists paths)
{
	PathLists old = {rel->pathlist, rel->partial_pathlist};

	rel->pathlist = paths.serial;
	rel->partial_pathlist = paths.partial;
	return old;
}

static void
add_paths(RelOptInfo *rel, PathLists paths)
{
	ListCell *cell;

	foreach(cell, paths.serial)
		add_path(rel, lfirst(cell));
	foreach(cell, paths.partial)
		add_partial_path(rel, lfirst(cell));
}

/* Only the paths of these four kinds are ever kept. */
static size_t
path_size(const Path *path)
{
	switch (nodeTag(path))
	{
		case T_NestPath:
			return sizeof(NestPath);
		case T_MergePath:
			return sizeof(MergePath);
		case T_HashPath:
			return sizeof(HashPath);
		default:
			Assert(bhj_is_join_path(path));
			return sizeof(BhjJoinPath);
	}
}

/* add_path() frees only the path itself, so shallow copies will do. */
static List *
copy_paths(List *paths, double cost_factor)
{
	List *copies = NIL;
	ListCell *cell;

	foreach(cell, paths)
	{
		size_t size = path_size(lfirst(cell));
		Path *copy = memcpy(palloc(size), lfirst(cell), size);

		copy->startup_cost *= cost_factor;
		copy->total_cost *= cost_factor;
		copies = lappend(copies, copy);
	}
	return copies;
}

static bool
is_core_join_path(const Path *path)
{
	return IsA(path, NestPath) || IsA(path, MergePath) || IsA(path, HashPath);
}

static List *
filter_paths(List *paths, BhjHintKind method)
{
	ListCell *cell;

	foreach(cell, paths)
		if (method == ANY_METHOD ? !is_core_join_path(lfirst(cell)) :
								   nodeTag(lfirst(cell)) != method_path_tags[method])
			paths = foreach_delete_current(paths, cell);
	return paths;
}

/* Returns core's paths of one method for one pairing.  A hint overrides the enable_* settings. */
static PathLists
core_paths(BhjSteering *steering, const BhjJoinRequest *request, BhjHintKind method)
{
	bool saved_merge = enable_mergejoin;
	bool saved_hash = enable_hashjoin;
	bool saved_nested_loop = enable_nestloop;
	bool saved_sort = enable_sort;
	PathLists saved_paths = swap_paths(request->joinrel, (PathLists){NIL, NIL});
	PathLists paths;

	if (method != ANY_METHOD)
	{
		enable_mergejoin = method == BHJ_HINT_MERGE;
		enable_hashjoin = method == BHJ_HINT_HASH;
		enable_nestloop = method == BHJ_HINT_NESTED_LOOP;
		enable_sort |= enable_mergejoin;
	}
	steering->regenerating = true;
	PG_TRY();
	{
		add_paths_to_joinrel(request->root, request->joinrel, request->outerrel, request->innerrel,
							 request->jointype, request->extra->sjinfo,
							 request->extra->restrictlist);
	}
	PG_FINALLY();
	{
		steering->regenerating = false;
		enable_mergejoin = saved_merge;
		enable_hashjoin = saved_hash;
		enable_nestloop = saved_nested_loop;
		enable_sort = saved_sort;
	}
	PG_END_TRY();

	paths = swap_paths(request->joinrel, saved_paths);
	return (PathLists){filter_paths(paths.serial, method), filter_paths(paths.partial, method)};
}

static PathLists
broadcast_paths(BhjSteering *steering, const BhjJoinRequest *request, BhjDemand demand,
				const char **refusal)
{
	BhjJoinRequest demanding = *request;
	BhjJoinOffer offer;

	demanding.demand = demand;
	offer = bhj_join_paths(&demanding);
	steering->offered |= offer.serial != NULL || offer.partial != NULL;
	if (refusal != NULL)
		*refusal = offer.refusal;

	return (PathLists){offer.serial != NULL ? list_make1(offer.serial) : NIL,
					   offer.partial != NULL ? list_make1(offer.partial) : NIL};
}

/* Could the relation do with only these paths?  One must need no more parameters than it has to. */
static bool
is_sufficient(PathLists paths, const RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, paths.serial)
		if (bms_is_subset(PATH_REQ_OUTER((Path *) lfirst(cell)), rel->lateral_relids))
			return true;
	return false;
}

static bool
is_outranked(const Level *level, RelOptInfo *rel, uint64 weight)
{
	RankedRel *ranked = find_ranked(level, rel);

	return ranked != NULL && ranked->rank.weight > weight;
}

/* Keeps these paths instead of those of a lower rank, or beside those of the same. */
static void
keep_paths(Level *level, RelOptInfo *rel, Rank rank, PathLists paths)
{
	RankedRel *ranked = find_ranked(level, rel);
	PathLists saved_paths;

	if (ranked == NULL || ranked->rank.weight < rank.weight)
	{
		if (!is_sufficient(paths, rel))
			return;
		ranked = enter_ranked(level, rel);
		ranked->rank = rank;
		ranked->paths = (PathLists){NIL, NIL};
	}
	else if (ranked->rank.weight > rank.weight)
		return;

	saved_paths = swap_paths(rel, ranked->paths);
	add_paths(rel, paths);
	ranked->paths = swap_paths(rel, saved_paths);
}

/* Joins a pairing by one method, if any hint asks for that. */
static void
try_hinted_method(BhjSteering *steering, Level *level, const BhjJoinRequest *request,
				  BhjHintKind method, bool forbidden)
{
	Rank rank = inherited_rank(level, request);
	List *hints = add_hints_to_rank(level, request, method, &rank);
	const char *refusal = method_refusals[method];
	PathLists paths = {NIL, NIL};
	bool possible;
	ListCell *cell;

	if (hints == NIL)
		return;

	if (method != BHJ_HINT_BROADCAST)
		paths = core_paths(steering, request, method);
	else if (!forbidden)
		paths = broadcast_paths(steering, request, BHJ_HINTED, &refusal);
	possible = refusal == NULL || is_sufficient(paths, request->joinrel);

	foreach(cell, hints)
	{
		BhjHint *hint = lfirst(cell);

		if (!possible && hint->progress < BHJ_HINT_REFUSED)
			hint->refusal = MemoryContextStrdup(steering->context, refusal);
		bhj_advance_hint(hint, possible ? BHJ_HINT_POSSIBLE : BHJ_HINT_REFUSED);
	}
	keep_paths(level, request->joinrel, rank, paths);
}

/* Joins a pairing in the ways that no hint asks for. */
static void
try_unhinted(BhjSteering *steering, Level *level, const BhjJoinRequest *request, bool forbidden)
{
	RelOptInfo *joinrel = request->joinrel;
	Rank rank = inherited_rank(level, request);
	Rank forced = {rank.weight | RANK_FORCED, rank.hints};
	RankedRel *ranked;

	if (bhj_force && !forbidden && !is_outranked(level, joinrel, forced.weight))
		keep_paths(level, joinrel, forced, broadcast_paths(steering, request, BHJ_FORCED, NULL));
	if (is_outranked(level, joinrel, rank.weight))
		return;

	if (rank.weight > 0)
		keep_paths(level, joinrel, rank, core_paths(steering, request, ANY_METHOD));
	if (bhj_force || forbidden)
		return;

	ranked = find_ranked(level, joinrel);
	if (ranked == NULL)
		add_paths(joinrel, broadcast_paths(steering, request, BHJ_BY_COST, NULL));
	else
	{
		/* The relation's paths are the ones to beat, so they must not include outranked ones. */
		swap_paths(joinrel, ranked->paths);
		keep_paths(level, joinrel, rank, broadcast_paths(steering, request, BHJ_BY_COST, NULL));
	}
}

/*
 * GEQO compares finished trial plans by cost alone, so those that follow hints get a discount.  It
 * builds the winner once more outside any trial, with true costs.
 */
static double
trial_cost_factor(const Level *level, const RankedRel *ranked)
{
	ListCell *cell;

	if (ranked->rank.hints == 0 || !is_in_trial(level, ranked->rel))
		return 1.0;
	foreach(cell, level->root->initial_rels)
		if (!bms_is_subset(lfirst_node(RelOptInfo, cell)->relids, ranked->rel->relids))
			return 1.0;
	return pow(TRIAL_DISCOUNT, (double) ranked->rank.hints / list_length(level->sides));
}

/* The work of the join hook.  The request's demand is ignored. */
void
bhj_steer_join(BhjSteering *steering, const BhjJoinRequest *request)
{
	Level *level;
	RankedRel *ranked;
	bool forbidden = false;

	if (steering->regenerating)
		return;
	if (steering->hints == NULL && !bhj_force)
	{
		add_paths(request->joinrel, broadcast_paths(steering, request, BHJ_BY_COST, NULL));
		return;
	}

	level = find_level(steering, request->root);
	if (level->sides != NIL)
	{
		BhjHint *hint = bhj_find_broadcast_hint(steering, request);

		forbidden = hint != NULL && hint->kind == BHJ_HINT_NO_BROADCAST;
		for (BhjHintKind method = 0; method < BHJ_JOIN_METHODS; method++)
			try_hinted_method(steering, level, request, method, forbidden);
	}
	try_unhinted(steering, level, request, forbidden);

	ranked = find_ranked(level, request->joinrel);
	if (ranked != NULL)
	{
		double cost_factor = trial_cost_factor(level, ranked);

		request->joinrel->pathlist = copy_paths(ranked->paths.serial, cost_factor);
		request->joinrel->partial_pathlist = copy_paths(ranked->paths.partial, cost_factor);
	}
}

static void
note_followed_hints(const Level *level, Path *path)
{
	List *inputs = IS_JOIN_REL(path->parent) ? bhj_path_children(path) : NIL;
	bool is_broadcast = bhj_is_join_path(path);
	Relids outer;
	Relids inner;
	ListCell *cell;

	check_stack_depth();
	foreach(cell, inputs)
		note_followed_hints(level, lfirst(cell));
	if (!is_broadcast && !is_core_join_path(path))
		return;

	outer = base_relids(level, ((Path *) linitial(inputs))->parent);
	inner = base_relids(level, ((Path *) lsecond(inputs))->parent);
	foreach(cell, level->sides)
	{
		BhjHintedSide *side = lfirst(cell);
		BhjHintKind kind = side->hint->kind;

		if (kind == BHJ_HINT_NO_BROADCAST)
		{
			if (is_broadcast && forbids_broadcast(side, outer, inner))
				bhj_advance_hint(side->hint, BHJ_HINT_REFUSED);
		}
		else if ((kind == BHJ_HINT_BROADCAST ? is_broadcast :
											   nodeTag(path) == method_path_tags[kind]) &&
				 would_follow(side, outer, inner))
			bhj_advance_hint(side->hint, BHJ_HINT_FOLLOWED);
	}
}

/*
 * Records which hints a finished query level follows.  Its paths are asked rather than its ranks,
 * because core does not call the join hook for every join.
 */
void
bhj_note_followed_hints(BhjSteering *steering, PlannerInfo *root)
{
	Level *level = find_level(steering, root);
	ListCell *cell;

	foreach(cell, level->sides != NIL ? root->join_rel_list : NIL)
	{
		RelOptInfo *rel = lfirst(cell);

		if (rel->reloptkind != RELOPT_JOINREL || !bms_is_subset(root->all_baserels, rel->relids))
			continue;
		note_followed_hints(level, rel->cheapest_total_path);
	}
}
