/*
 * survey.c
 *	  Records, for bhj.advise(), what becomes of each possible build side while a query is planned.
 *
 * A join search pairs too many join relations to list, and GEQO discards them, so one is recorded
 * only when a plan is made that broadcasts it.
 */
#include "postgres.h"

#include "optimizer/pathnode.h"

#include "planner/advise/survey.h"
#include "settings.h"

BhjSurvey *
bhj_survey_create(void)
{
	BhjSurvey *survey = palloc0(sizeof(BhjSurvey));

	survey->memory = CurrentMemoryContext;
	return survey;
}

static BhjCandidate *
find_candidate(BhjSurvey *survey, PlannerInfo *root, RelOptInfo *rel)
{
	MemoryContext caller;
	BhjCandidate *candidate;
	ListCell *cell;

	foreach(cell, survey->candidates)
	{
		if (((BhjCandidate *) lfirst(cell))->rel == rel)
			return lfirst(cell);
	}

	caller = MemoryContextSwitchTo(survey->memory);
	candidate = palloc0(sizeof(BhjCandidate));
	candidate->root = root;
	candidate->rel = rel;
	survey->candidates = lappend(survey->candidates, candidate);
	MemoryContextSwitchTo(caller);
	return candidate;
}

static BhjDemand
unhinted_demand(void)
{
	return bhj_force ? BHJ_FORCED : BHJ_BY_COST;
}

static void
survey_inner_side(BhjSurvey *survey, BhjSteering *steering, const BhjJoinRequest *request)
{
	BhjCandidate seen = {request->root, request->innerrel, BHJ_SIDE_REFUSED};
	BhjJoinRequest asked = *request;
	BhjJoin join = {0};
	BhjCandidate *candidate;
	const BhjHint *hint;

	if (seen.rel->reloptkind != RELOPT_BASEREL || steering->regenerating)
		return;

	hint = steering->hints != NULL ? bhj_find_broadcast_hint(steering, request) : NULL;
	asked.demand = BHJ_FORCED;
	seen.refusal = bhj_examine_join(&asked, &join);
	seen.estimate = join.estimate;
	if (seen.refusal == NULL && hint != NULL && hint->kind == BHJ_HINT_NO_BROADCAST)
	{
		seen.verdict = BHJ_SIDE_FORBIDDEN;
		seen.hint = hint;
	}
	else if (seen.refusal == NULL)
	{
		seen.demand = asked.demand = hint != NULL ? BHJ_HINTED : unhinted_demand();
		seen.refusal = bhj_examine_join(&asked, &(BhjJoin){0});
		seen.verdict = seen.refusal != NULL ? BHJ_SIDE_DECLINED : BHJ_SIDE_POSSIBLE;
	}

	candidate = find_candidate(survey, seen.root, seen.rel);
	if (seen.verdict > candidate->verdict ||
		(seen.verdict == candidate->verdict && seen.estimate.bytes < candidate->estimate.bytes))
		*candidate = seen;
	candidate->is_not_in |= join.null_aware;
}

/* For the join hook. */
void
bhj_survey_pairing(BhjSurvey *survey, BhjSteering *steering, const BhjJoinRequest *request)
{
	survey_inner_side(survey, steering, request);

	/* Core need not offer these joins the other way round. */
	if ((request->jointype == JOIN_SEMI || request->jointype == JOIN_ANTI) &&
		request->outerrel->reloptkind == RELOPT_BASEREL)
		find_candidate(survey, request->root, request->outerrel)->is_kept = true;
}

/* For a query level whose paths are finished, and whose hints are known to be followed or not. */
void
bhj_survey_level(BhjSurvey *survey, BhjHintSet *hints, PlannerInfo *root)
{
	List *hinted_sides;
	ListCell *cell;

	if (bms_membership(root->all_baserels) != BMS_MULTIPLE)
		return;

	hinted_sides = hints != NULL ? bhj_find_hinted_sides(hints, root) : NIL;
	for (int i = -1; (i = bms_next_member(root->all_baserels, i)) >= 0;)
	{
		RelOptInfo *rel = find_base_rel(root, i);
		BhjCandidate *candidate = find_candidate(survey, root, rel);

		candidate->notes = bhj_take_side_notes(root, rel);

		/* With no keys to go by, this is the size of its columns. */
		if (candidate->verdict <= BHJ_SIDE_REFUSED)
			candidate->estimate = bhj_estimate_broadcast(&(BhjBuildSide){
				root, rel, rel->cheapest_total_path, .columns = rel->reltarget->exprs});

		foreach(cell, hinted_sides)
		{
			const BhjHintedSide *side = lfirst(cell);

			if (side->hint->progress != BHJ_HINT_FOLLOWED)
				continue;
			candidate->among_hints = true;
			if (candidate->hint == NULL && side->hint->kind != BHJ_HINT_BROADCAST &&
				bms_equal(side->relids, rel->relids))
				candidate->hint = side->hint;
		}
	}
}

/* For a join that is being made into a plan. */
void
bhj_survey_broadcast(BhjSurvey *survey, const BhjJoinPath *path)
{
	const BhjJoin *join = path->join;
	BhjCandidate *candidate = find_candidate(survey, join->build.root, join->build.rel);

	candidate->notes = bhj_take_side_notes(candidate->root, candidate->rel);
	candidate->verdict = BHJ_SIDE_BROADCAST;
	candidate->demand = join->hinted ? BHJ_HINTED : unhinted_demand();
	candidate->estimate = join->estimate;
	candidate->probe_relids = ((Path *) linitial(path->path.custom_paths))->parent->relids;
}

/* Adds the subqueries of NOT IN from a planning that made joins of them, and was not chosen. */
void
bhj_survey_adopt_not_in(BhjSurvey *survey, const BhjSurvey *discarded, bool is_guard)
{
	List *adopted = NIL;
	bool all_possible = true;
	ListCell *cell;

	foreach(cell, discarded->candidates)
	{
		BhjCandidate *candidate = lfirst(cell);

		if (!candidate->is_not_in)
			continue;
		candidate->verdict = Min(candidate->verdict, BHJ_SIDE_POSSIBLE);
		all_possible &= candidate->verdict == BHJ_SIDE_POSSIBLE;
		adopted = lappend(adopted, candidate);
	}

	foreach(cell, adopted)
	{
		BhjCandidate *candidate = lfirst(cell);

		if (is_guard || (candidate->verdict == BHJ_SIDE_POSSIBLE && !all_possible))
		{
			candidate->verdict = BHJ_SIDE_REFUSED;
			candidate->refusal = is_guard ? "a NOT IN guards an expression that can fail" :
											"another NOT IN of the statement cannot be a join";
		}
	}
	survey->candidates = list_concat(survey->candidates, adopted);
}

/* Core plans some subqueries in two ways, and drops one of them at the very end. */
static bool
is_discarded(PlannerInfo *root)
{
	ListCell *subroot;
	ListCell *plan;

	for (; root->parent_root != NULL; root = root->parent_root)
	{
		forboth(subroot, root->glob->subroots, plan, root->glob->subplans)
		{
			if (lfirst(subroot) == root && lfirst(plan) == NULL)
				return true;
		}
	}
	return false;
}

/* Returns the candidates of the finished plan. */
List *
bhj_survey_finish(BhjSurvey *survey)
{
	ListCell *cell;

	foreach(cell, survey->candidates)
	{
		if (is_discarded(((BhjCandidate *) lfirst(cell))->root))
			survey->candidates = foreach_delete_current(survey->candidates, cell);
	}
	return survey->candidates;
}
