/*
 * advice.c
 *	  Puts into words why a side is or is not broadcast, and what to do about it.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "statistics/statistics.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "planner/advice.h"
#include "planner/estimate_internal.h"
#include "settings.h"

#define MEGABYTE (1024.0 * 1024)

/* A column that takes this share of a table is worth naming. */
#define WIDE_COLUMN_SHARE 0.4

/* A base relation of a side, or of a subquery in it. */
typedef struct Source
{
	PlannerInfo *root;
	RelOptInfo *rel;
	RangeTblEntry *rte;
} Source;

static void say(StringInfo text, const char *format, ...) pg_attribute_printf(2, 3);

/* Adds a sentence, unless it has been said. */
static void
say(StringInfo text, const char *format, ...)
{
	StringInfoData sentence;
	int needed;

	initStringInfo(&sentence);
	do
	{
		va_list args;

		va_start(args, format);
		needed = appendStringInfoVA(&sentence, format, args);
		va_end(args);
		enlargeStringInfo(&sentence, needed);
	} while (needed > 0);

	if (strstr(text->data, sentence.data) == NULL)
		appendStringInfo(text, "%s%s", text->len > 0 ? " " : "", sentence.data);
}

static char *
pretty(double bytes)
{
	int64 whole = (int64) Min(bytes, (double) (PG_INT64_MAX / 2));

	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(whole)));
}

static char *
table_name(Oid relid)
{
	return DatumGetCString(DirectFunctionCall1(regclassout, ObjectIdGetDatum(relid)));
}

static char *
join_strings(List *strings)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, strings)
		appendStringInfo(&text, "%s%s", text.len > 0 ? ", " : "", strVal(lfirst(cell)));
	return text.data;
}

/* Tables by their names, and other relations by their aliases. */
static char *
side_name(const BhjCandidate *candidate)
{
	List *names = NIL;

	for (int i = -1; (i = bms_next_member(candidate->rel->relids, i)) >= 0;)
	{
		RangeTblEntry *rte = planner_rt_fetch(i, candidate->root);

		if (rte->rtekind == RTE_RELATION)
			names = lappend(names, makeString(table_name(rte->relid)));
		else if (rte->rtekind != RTE_JOIN)
			names = lappend(names, makeString(rte->eref->aliasname));
	}
	return join_strings(names);
}

/* Partitioned tables are listed if parents is set, and their partitions otherwise. */
static List *
find_sources(PlannerInfo *root, Relids relids, bool parents)
{
	List *sources = NIL;

	check_stack_depth();
	for (int i = -1; (i = bms_next_member(relids, i)) >= 0;)
	{
		Source source = {root, root->simple_rel_array[i], planner_rt_fetch(i, root)};
		PlannerInfo *subroot;
		Relids inner = NULL;
		ListCell *cell;

		if (source.rel == NULL || source.rel->rows <= 0)
			continue;
		subroot = bhj_subquery_root(root, source.rel);
		if (source.rte->inh && !(parents && source.rte->rtekind == RTE_RELATION))
		{
			foreach(cell, bhj_live_children(root, source.rel))
				inner = bms_add_member(inner, lfirst_node(AppendRelInfo, cell)->child_relid);
			sources = list_concat(sources, find_sources(root, inner, parents));
		}
		else if (subroot != NULL)
		{
			inner = subroot->parse->setOperations != NULL ?
						bms_add_range(NULL, 1, subroot->simple_rel_array_size - 1) :
						subroot->all_baserels;
			sources = list_concat(sources, find_sources(subroot, inner, parents));
		}
		else
			sources = lappend(sources, memcpy(palloc(sizeof(Source)), &source, sizeof(Source)));
	}
	return sources;
}

static int64
disk_bytes(const BhjCandidate *candidate)
{
	List *counted = NIL;
	int64 bytes = 0;
	ListCell *cell;

	foreach(cell, find_sources(candidate->root, candidate->rel->relids, false))
	{
		RangeTblEntry *rte = ((Source *) lfirst(cell))->rte;

		if (rte->rtekind != RTE_RELATION || !RELKIND_HAS_STORAGE(rte->relkind) ||
			list_member_oid(counted, rte->relid))
			continue;
		counted = lappend_oid(counted, rte->relid);
		bytes += DatumGetInt64(DirectFunctionCall1(pg_table_size, ObjectIdGetDatum(rte->relid)));
	}
	return counted != NIL ? bytes : -1;
}

/* True if an expression has something that CREATE STATISTICS would not take. */
static bool
is_unfit(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Param) || IsA(node, SubPlan) || IsA(node, AlternativeSubPlan) ||
		IsA(node, PlaceHolderVar) || (IsA(node, Var) && ((Var *) node)->varattno <= 0))
		return true;
	return expression_tree_walker(node, is_unfit, context);
}

static char *
deparse(const Source *source, Node *expression)
{
	Oid relid = source->rte->relid;

	expression = copyObject(expression);
	ChangeVarNodes(expression, source->rel->relid, 1, 0);
	return deparse_expression(expression, deparse_context_for(get_rel_name(relid), relid), false,
							  false);
}

/* 15 does not make up a name for a statistics object. */
static void
suggest_statistics(StringInfo advice, const Source *source, const char *purpose, const char *on)
{
	char *table = table_name(source->rte->relid);
	char *name = psprintf("%s_%08x", get_rel_name(source->rte->relid),
						  hash_bytes((const unsigned char *) on, (int) strlen(on)));

	say(advice, "To %s, run: CREATE STATISTICS %s ON %s FROM %s; ANALYZE %s;", purpose,
		quote_identifier(name), on, table, table);
}

static void
advise_on_opaque_filter(StringInfo advice, const Source *source, Node *clause)
{
	Node *operand = NULL;
	List *args = NIL;
	ListCell *cell;

	if (is_andclause(clause) || is_orclause(clause) || is_notclause(clause))
	{
		foreach(cell, ((BoolExpr *) clause)->args)
		{
			if (bhj_filter_is_opaque(source->root, lfirst(cell), source->rel->relid, false))
				advise_on_opaque_filter(advice, source, lfirst(cell));
		}
		return;
	}
	if (is_unfit(clause, NULL) || contain_volatile_functions(clause))
		return;

	if (is_opclause(clause))
		args = ((OpExpr *) clause)->args;
	else if (IsA(clause, ScalarArrayOpExpr))
		args = ((ScalarArrayOpExpr *) clause)->args;
	else if (IsA(clause, NullTest))
		args = list_make1(((NullTest *) clause)->arg);
	else if (IsA(clause, BooleanTest))
		args = list_make1(((BooleanTest *) clause)->arg);
	foreach(cell, args)
	{
		if (contain_var_clause(lfirst(cell)))
			operand = operand == NULL ? bhj_strip_labels(lfirst(cell)) : clause;
	}

	if (operand != NULL && operand != clause && !IsA(operand, Var))
	{
		if (!contain_mutable_functions(operand) && !bhj_has_statistics(source->root, operand))
			suggest_statistics(advice, source, "let its filter be estimated",
							   psprintf("(%s)", deparse(source, operand)));
	}
	else if ((operand == NULL || operand == clause) && !contain_mutable_functions(clause))
	{
		/* Core looks for the statistics of a whole condition only under IS TRUE. */
		char *condition = psprintf("(%s)", deparse(source, clause));

		say(advice, "Write the filter as %s IS TRUE.", condition);
		if (!bhj_has_statistics(source->root, clause))
			suggest_statistics(advice, source, "let its filter be estimated", condition);
	}
}

static void
advise_on_filters(StringInfo advice, const Source *source)
{
	Bitmapset *columns = NULL;
	List *names = NIL;
	ListCell *cell;

	foreach(cell, source->rel->baserestrictinfo)
	{
		RestrictInfo *filter = lfirst(cell);

		if (filter->pseudoconstant || filter->security_level < source->root->qual_security_level)
			continue;
		if (bhj_filter_is_opaque(source->root, (Node *) filter->clause, source->rel->relid, false))
			advise_on_opaque_filter(advice, source, (Node *) filter->clause);
		else
			pull_varattnos((Node *) filter->clause, source->rel->relid, &columns);
	}

	/* Core multiplies the selectivities of different columns as though they were independent. */
	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		AttrNumber column = i + FirstLowInvalidHeapAttributeNumber;

		if (column > 0 && list_length(names) < STATS_MAX_DIMENSIONS &&
			OidIsValid(lookup_type_cache(get_atttype(source->rte->relid, column), TYPECACHE_LT_OPR)
						   ->lt_opr))
			names = lappend(names, makeString(pstrdup(quote_identifier(
									   get_attname(source->rte->relid, column, false)))));
	}
	if (list_length(names) > 1 && source->rel->statlist == NIL && !source->rte->inh)
		suggest_statistics(advice, source, "allow for correlated filters", join_strings(names));
}

static bool
lacks_statistics(const Source *source)
{
	ListCell *cell;

	if (bhj_bound_rows(source->root, source->rel).grounds & BHJ_GROUND_DISK)
		return true;
	foreach(cell, source->rel->reltarget->exprs)
	{
		if (IsA(lfirst(cell), Var) &&
			(bhj_profile(source->root, lfirst(cell), BHJ_FORM_STORED).grounds & BHJ_GROUND_DISK))
			return true;
	}
	return false;
}

static void
advise_on_estimate(StringInfo advice, const BhjCandidate *candidate)
{
	ListCell *cell;

	foreach(cell, find_sources(candidate->root, candidate->rel->relids, true))
	{
		const Source *source = lfirst(cell);
		BhjRowBound bound = bhj_bound_rows(source->root, source->rel);

		if (source->rte->rtekind != RTE_RELATION)
		{
			if (isinf(bound.rows) && source->rte->rtekind == RTE_FUNCTION)
				say(advice,
					"Say how many rows %s has, with a LIMIT or with ALTER FUNCTION ... ROWS.",
					quote_identifier(source->rte->eref->aliasname));
		}
		else if (isinf(bound.rows))
			say(advice, "Run ANALYZE %s, or set its use_remote_estimate option.",
				table_name(source->rte->relid));
		else if (lacks_statistics(source))
			say(advice, "Run ANALYZE %s.", table_name(source->rte->relid));
		else if (!(bound.grounds & BHJ_GROUND_REMOTE))
			advise_on_filters(advice, source);
	}
}

static void
advise_on_width(StringInfo advice, const BhjCandidate *candidate)
{
	const BhjEstimate *estimate = &candidate->estimate;
	RangeTblEntry *rte;

	if (estimate->widest_relid == 0 || estimate->widest_bytes < estimate->bytes * WIDE_COLUMN_SHARE)
		return;
	rte = planner_rt_fetch(estimate->widest_relid, candidate->root);
	say(advice, "Column %s.%s takes %s: leave it out, or fetch it after the join.",
		quote_identifier(rte->eref->aliasname),
		estimate->widest_column == InvalidAttrNumber ?
			"*" :
			quote_identifier(get_rte_attribute_name(rte, estimate->widest_column)),
		pretty(estimate->widest_bytes));
}

/* The hint that would broadcast a base relation. */
static char *
hint_for(const BhjCandidate *candidate)
{
	RangeTblEntry *rte = planner_rt_fetch(candidate->rel->relid, candidate->root);
	const char *name = rte->eref->aliasname;

	/* A subquery in WHERE has a name that core made up. */
	if (rte->rtekind == RTE_SUBQUERY && strcmp(name, "ANY_subquery") == 0)
	{
		List *sources = find_sources(candidate->root, candidate->rel->relids, true);

		if (sources != NIL)
			name = ((Source *) linitial(sources))->rte->eref->aliasname;
	}
	return psprintf("/*+ BROADCAST(%s) */", quote_identifier(name));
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
		say(reason, "%s", candidate->refusal);
	else if (candidate->hint != NULL)
	{
		say(reason, "the hint %s asks for another join method", candidate->hint->label);
		say(advice, "Remove the hint.");
		return;
	}
	else if (too_large)
		say(reason, "building it would take more memory than the run-time limit");
	else if (candidate->demand == BHJ_HINTED)
		say(reason, "its hint conflicts with another");
	else
		say(reason, "another plan%s is estimated to be cheaper",
			candidate->among_hints ? " that follows the hints" : "");

	if (by_cost && !enable_hashjoin)
		say(advice, "Set enable_hashjoin to on.");
	if (over_cap || (too_large && bhj_broadcast_threshold >= 0))
		advise_on_width(advice, candidate);
	if ((over_cap || too_large) && isfinite(needed))
		say(advice, "Raise %s to %.0fMB.",
			!over_cap ? "bhj.broadcast_threshold" :
			by_cost	  ? "bhj.max_broadcast_size and bhj.broadcast_threshold" :
						"bhj.max_broadcast_size",
			ceil((over_cap || needed > limit ? needed : estimate->bytes) / MEGABYTE));
	if (!over_cap && candidate->demand != BHJ_HINTED)
		say(advice, "To broadcast it as it is, use the hint %s.", hint_for(candidate));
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
		say(reason, "bhj.enable is off");
		say(advice, "Set bhj.enable to on.");
	}
	else if (candidate->verdict == BHJ_SIDE_BROADCAST)
	{
		if (candidate->demand == BHJ_HINTED)
			say(reason, "a hint asks for it");
		else if (candidate->demand == BHJ_FORCED)
			say(reason, "bhj.force is on");
		else if (!candidate->estimate.bounded ||
				 candidate->estimate.bytes > (double) bhj_kb_to_bytes(bhj_broadcast_threshold))
			say(reason, "PostgreSQL's own NOT IN would take quadratic time");
		else
			say(reason, "it fits in bhj.broadcast_threshold (%s) and makes the cheapest plan",
				pretty((double) bhj_kb_to_bytes(bhj_broadcast_threshold)));
	}
	else if ((other = find_broadcast(candidate, candidates, false)) != NULL)
		say(reason,
			IS_OTHER_REL(other->rel) ? "it is joined partition by partition: see %s" :
									   "it is joined first, and broadcast as part of %s",
			side_name(other));
	else if (candidate->verdict == BHJ_SIDE_UNSEEN)
		say(reason, "PostgreSQL found its join to be empty, or did not offer it to extensions");
	else if (candidate->verdict == BHJ_SIDE_REFUSED)
		say(reason, "%s", candidate->refusal);
	else if (candidate->verdict == BHJ_SIDE_FORBIDDEN)
	{
		say(reason, "the hint %s forbids it", candidate->hint->label);
		say(advice, "Remove the hint.");
	}
	else
	{
		explain_omission(reason, advice, candidate);
		other = find_broadcast(candidate, candidates, true);
		if (other != NULL && candidate->estimate.bounded &&
			candidate->estimate.rows >= other->estimate.rows)
		{
			resetStringInfo(advice);
			say(advice, "Leave it as the probe side: it is larger than %s, which is broadcast.",
				side_name(other));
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
		advise_on_estimate(&advice, candidate);
	explain_verdict(&reason, &remedy, candidate, candidates);
	if (remedy.len > 0)
		say(&advice, "%s", remedy.data);

	return (BhjAdvice){side_name(candidate), disk_bytes(candidate), reason.data,
					   advice.len > 0 ? advice.data : NULL};
}
