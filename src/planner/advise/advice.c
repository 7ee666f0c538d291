/*
 * advice.c
 *	  Puts into words why a side is or is not broadcast, and what to do about it.
 */
#include "postgres.h"

#include <math.h>

#include "optimizer/cost.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"

#include "planner/advise/advice.h"
#include "settings.h"

#define MEGABYTE (1024.0 * 1024)

/* A column that takes this share of a table is worth naming. */
#define WIDE_COLUMN_SHARE 0.4

static char *
pretty(double bytes)
{
	int64 whole = (int64) Min(bytes, (double) (PG_INT64_MAX / 2));

	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(whole)));
}

static void
advise_on_width(StringInfo advice, const BhjCandidate *candidate)
{
	const BhjEstimate *estimate = &candidate->estimate;
	RangeTblEntry *rte;

	if (estimate->widest_relid == 0 || estimate->widest_bytes < estimate->bytes * WIDE_COLUMN_SHARE)
		return;
	rte = planner_rt_fetch(estimate->widest_relid, candidate->root);
	bhj_say(advice, "Column %s.%s takes %s: leave it out, or fetch it after the join.",
			quote_identifier(rte->eref->aliasname),
			estimate->widest_column == InvalidAttrNumber ?
				"*" :
				quote_identifier(get_rte_attribute_name(rte, estimate->widest_column)),
			pretty(estimate->widest_bytes));
}

/* For a side that could be broadcast, and is not. */
static void
explain_omission(StringInfo reason, StringInfo advice, const BhjCandidate *candidate)
{
	const BhjEstimate *estimate = &candidate->estimate;
	double needed = Max(estimate->bytes, estimate->limit_needed);
	double threshold = (double) bhj_kb_to_bytes(bhj_broadcast_threshold);
	double limit = (double) bhj_runtime_limit(false, 1);
	bool by_cost = candidate->demand == BHJ_BY_COST;
	bool over_cap = estimate->bounded && needed > (double) bhj_kb_to_bytes(bhj_max_broadcast_size);
	bool too_large =
		by_cost && estimate->bounded && (estimate->bytes > threshold || needed > limit);

	if (candidate->verdict == BHJ_SIDE_DECLINED)
		bhj_say(reason, "%s", candidate->refusal);
	else if (candidate->hint != NULL)
	{
		bhj_say(reason, "the hint %s asks for another join method", candidate->hint->label);
		bhj_say(advice, "Remove the hint.");
		return;
	}
	else if (too_large)
		bhj_say(reason, BHJ_MEMORY_REFUSAL);
	else if (candidate->demand == BHJ_HINTED)
		bhj_say(reason, "its hint conflicts with another");
	else
		bhj_say(reason, "another plan%s is estimated to be cheaper",
				candidate->among_hints ? " that follows the hints" : "");

	if (by_cost && !enable_hashjoin)
		bhj_say(advice, "Set enable_hashjoin to on.");
	if (over_cap || (too_large && bhj_broadcast_threshold >= 0))
		advise_on_width(advice, candidate);
	if ((over_cap || too_large) && isfinite(needed))
		bhj_say(advice, "Raise %s to %.0fMB.",
				!over_cap ? "bhj.broadcast_threshold" :
				by_cost	  ? "bhj.max_broadcast_size and bhj.broadcast_threshold" :
							"bhj.max_broadcast_size",
				ceil((over_cap || needed > limit ? needed : estimate->bytes) / MEGABYTE));
	if (!over_cap && candidate->demand != BHJ_HINTED)
		bhj_say(advice, "To broadcast it as it is, use the hint %s.", candidate->notes.hint);
}

/* The broadcast side that holds a candidate, or is a part of it; or else the one that it probes. */
static const BhjCandidate *
find_broadcast(const BhjCandidate *candidate, List *candidates, bool probed)
{
	ListCell *cell;

	foreach(cell, candidates)
	{
		const BhjCandidate *other = lfirst(cell);
		RelOptInfo *rel = other->rel;

		if (other->root != candidate->root || other->verdict != BHJ_SIDE_BROADCAST)
			continue;
		if (probed ? bms_equal(candidate->rel->relids, other->probe_relids) :
					 bms_overlap(candidate->rel->relids,
								 IS_OTHER_REL(rel) ? rel->top_parent_relids : rel->relids))
			return other;
	}
	return NULL;
}

static void
explain_verdict(StringInfo reason, StringInfo advice, const BhjCandidate *candidate,
				List *candidates)
{
	const BhjCandidate *other;

	if (!bhj_enable)
	{
		bhj_say(reason, "bhj.enable is off");
		bhj_say(advice, "Set bhj.enable to on.");
	}
	else if (candidate->verdict == BHJ_SIDE_BROADCAST)
	{
		if (candidate->estimate.grounds & BHJ_GROUND_VARIABLE)
			bhj_say(reason, "it is a broadcast variable, joined on its keys");
		else if (candidate->demand == BHJ_HINTED)
			bhj_say(reason, "a hint asks for it");
		else if (candidate->demand == BHJ_FORCED)
			bhj_say(reason, "bhj.force is on");
		else if (!candidate->estimate.bounded ||
				 candidate->estimate.bytes > (double) bhj_kb_to_bytes(bhj_broadcast_threshold))
			bhj_say(reason, "PostgreSQL's own NOT IN would take quadratic time");
		else
			bhj_say(reason, "it fits in bhj.broadcast_threshold (%s) and makes the cheapest plan",
					pretty((double) bhj_kb_to_bytes(bhj_broadcast_threshold)));
	}
	else if ((other = find_broadcast(candidate, candidates, false)) != NULL)
		bhj_say(reason,
				IS_OTHER_REL(other->rel) ? "it is joined partition by partition: see %s" :
										   "it is joined first, and broadcast as part of %s",
				other->notes.relation);
	else if (candidate->verdict == BHJ_SIDE_UNSEEN && candidate->is_kept)
		bhj_say(reason, BHJ_KEPT_REFUSAL);
	else if (candidate->verdict == BHJ_SIDE_UNSEEN)
		bhj_say(reason, "PostgreSQL found its join to be empty, or did not offer it to extensions");
	else if (candidate->verdict == BHJ_SIDE_REFUSED)
		bhj_say(reason, "%s", candidate->refusal);
	else if (candidate->verdict == BHJ_SIDE_FORBIDDEN)
	{
		bhj_say(reason, "the hint %s forbids it", candidate->hint->label);
		bhj_say(advice, "Remove the hint.");
	}
	else
	{
		explain_omission(reason, advice, candidate);
		other = find_broadcast(candidate, candidates, true);
		if (other != NULL && candidate->estimate.bounded &&
			candidate->estimate.rows >= other->estimate.rows)
		{
			resetStringInfo(advice);
			bhj_say(advice, "Leave it as the probe side: it is larger than %s, which is broadcast.",
					other->notes.relation);
		}
	}
}

BhjAdvice
bhj_advise_on(const BhjCandidate *candidate, List *candidates)
{
	StringInfoData reason;
	StringInfoData advice;
	StringInfoData remedy;

	initStringInfo(&reason);
	initStringInfo(&advice);
	initStringInfo(&remedy);

	/* A better estimate comes first, as it may change the rest. */
	if (candidate->verdict >= BHJ_SIDE_DECLINED)
		appendStringInfoString(&advice, candidate->notes.advice);
	explain_verdict(&reason, &remedy, candidate, candidates);
	if (remedy.len > 0)
		bhj_say(&advice, "%s", remedy.data);

	return (BhjAdvice){reason.data, advice.len > 0 ? advice.data : NULL};
}
