/*
 * side_notes.c
 *	  Notes, for bhj.advise(), what a side reads and how its estimate could be improved.
 *
 * This cannot wait until the statement is planned: the last step renumbers the planner's
 * structures.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteManip.h"
#include "statistics/statistics.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

#include "planner/advise/side_notes.h"
#include "planner/estimate/internal.h"
#include "planner/not_in.h"

/* A base relation of a side, or of a subquery in it. */
typedef struct Source
{
	PlannerInfo *root;
	RelOptInfo *rel;
	RangeTblEntry *rte;
} Source;

/* Adds a sentence, unless it has been said. */
void
bhj_say(StringInfo text, const char *format, ...)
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

/* As the user would write it: quoted, and qualified unless it is on the search path. */
char *
bhj_table_name(Oid relid)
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
side_name(PlannerInfo *root, RelOptInfo *rel)
{
	List *names = NIL;

	for (int i = -1; (i = bms_next_member(rel->relids, i)) >= 0;)
	{
		RangeTblEntry *rte = planner_rt_fetch(i, root);

		if (rte->rtekind == RTE_RELATION)
			names = lappend(names, makeString(bhj_table_name(rte->relid)));
		else if (rte->rtekind != RTE_JOIN)
			names = lappend(names, makeString(rte->eref->aliasname));
	}
	return join_strings(names);
}

/* "seen" collects the subqueries, so that a CTE is entered once however many read it. */
static List *
find_new_sources(PlannerInfo *root, Relids relids, bool parents, List **seen)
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
			sources = list_concat(sources, find_new_sources(root, inner, parents, seen));
		}
		else if (subroot != NULL)
		{
			if (list_member_ptr(*seen, subroot))
				continue;
			*seen = lappend(*seen, subroot);
			inner = subroot->parse->setOperations != NULL ?
						bms_add_range(NULL, 1, subroot->simple_rel_array_size - 1) :
						subroot->all_baserels;
			sources = list_concat(sources, find_new_sources(subroot, inner, parents, seen));
		}
		else
			sources = lappend(sources, memcpy(palloc(sizeof(Source)), &source, sizeof(Source)));
	}
	return sources;
}

/* Partitioned tables are listed if parents is set, and their partitions otherwise. */
static List *
find_sources(PlannerInfo *root, Relids relids, bool parents)
{
	List *seen = NIL;

	return find_new_sources(root, relids, parents, &seen);
}

static int64
disk_bytes(PlannerInfo *root, RelOptInfo *rel)
{
	List *counted = NIL;
	int64 bytes = 0;
	ListCell *cell;

	foreach(cell, find_sources(root, rel->relids, false))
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

/* In parentheses, which ruleutils.c itself puts around an operator. */
static char *
deparse(const Source *source, Node *expression)
{
	Oid relid = source->rte->relid;
	char *sql;

	expression = copyObject(expression);
	ChangeVarNodes(expression, source->rel->relid, 1, 0);
	sql = deparse_expression(expression, deparse_context_for(get_rel_name(relid), relid), false,
							 false);
	return is_opclause(expression) ? sql : psprintf("(%s)", sql);
}

/* 15 does not make up a name for a statistics object. */
static void
suggest_statistics(StringInfo advice, const Source *source, const char *purpose, const char *on)
{
	char *table = bhj_table_name(source->rte->relid);
	char *name = psprintf("%s_%08x", get_rel_name(source->rte->relid),
						  hash_bytes((const unsigned char *) on, (int) strlen(on)));

	bhj_say(advice, "To %s, run: CREATE STATISTICS %s ON %s FROM %s; ANALYZE %s;", purpose,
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
							   deparse(source, operand));
	}
	else if ((operand == NULL || operand == clause) && !contain_mutable_functions(clause))
	{
		/* Core looks for the statistics of a whole condition only under IS TRUE. */
		char *condition = deparse(source, clause);

		bhj_say(advice, "Write the filter as %s IS TRUE.", condition);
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
advise_on_estimate(StringInfo advice, PlannerInfo *root, RelOptInfo *rel)
{
	ListCell *cell;

	foreach(cell, find_sources(root, rel->relids, true))
	{
		const Source *source = lfirst(cell);
		BhjRowBound bound = bhj_bound_rows(source->root, source->rel);

		if (source->rte->rtekind != RTE_RELATION)
		{
			if (isinf(bound.rows) && source->rte->rtekind == RTE_FUNCTION)
				bhj_say(advice,
						"Say how many rows %s has, with a LIMIT or with ALTER FUNCTION ... ROWS.",
						quote_identifier(source->rte->eref->aliasname));
		}
		else if (isinf(bound.rows))
			bhj_say(advice, "Run ANALYZE %s, or set its use_remote_estimate option.",
					bhj_table_name(source->rte->relid));
		else if (lacks_statistics(source))
			bhj_say(advice, "Run ANALYZE %s.", bhj_table_name(source->rte->relid));
		else if (!(bound.grounds & BHJ_GROUND_REMOTE))
			advise_on_filters(advice, source);
	}
}

/* The hint that would broadcast a base relation. */
static char *
hint_for(PlannerInfo *root, RelOptInfo *rel)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	const char *name = rte->eref->aliasname;

	/* A subquery in WHERE has a name that the user did not give it. */
	if (rte->rtekind == RTE_SUBQUERY &&
		(strcmp(name, "ANY_subquery") == 0 || strcmp(name, BHJ_NOT_IN_ALIAS) == 0))
	{
		List *sources = find_sources(root, rel->relids, true);

		if (sources != NIL)
			name = ((Source *) linitial(sources))->rte->eref->aliasname;
	}
	return psprintf("/*+ BROADCAST(%s) */", quote_identifier(name));
}

BhjSideNotes
bhj_take_side_notes(PlannerInfo *root, RelOptInfo *rel)
{
	StringInfoData advice;

	initStringInfo(&advice);
	advise_on_estimate(&advice, root, rel);
	return (BhjSideNotes){side_name(root, rel), disk_bytes(root, rel),
						  IS_SIMPLE_REL(rel) ? hint_for(root, rel) : NULL, advice.data};
}
