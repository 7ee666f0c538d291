/*
 * columns.c
 *	  Describes the values of a column: how many, how wide, and over what range.
 *
 * A Var is followed through subqueries and partitions down to pg_statistic.  Its profile is that of
 * the rows that pass its own relation's filters; a caller resizes it to the rows of a join.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "parser/parsetree.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"
#include "utils/typcache.h"

#include "planner/estimate/internal.h"

/* Core guesses 32 bytes, as for any other type.  This holds 16 digits. */
#define NUMERIC_WIDTH 12

/* ANALYZE's rule: beyond this many distinct values per row, their number grows with the rows. */
#define GROWING_DISTINCT_FRACTION 0.1

/* A value that is expected to occur this often is sure to occur. */
#define SURE_OCCURRENCES 20

/* What follows from the type alone. */
BhjProfile
bhj_default_profile(Node *expression, double rows)
{
	Oid type = exprType(expression);
	BhjProfile profile = {.rows = rows, .distinct = rows};
	int16 length;
	bool by_value;

	get_typlenbyval(type, &length, &by_value);
	if (!by_value)
		profile.width =
			type == NUMERICOID ? NUMERIC_WIDTH : get_typavgwidth(type, exprTypmod(expression));
	else if (type == BOOLOID)
		profile.max = 1;
	else
	{
		profile.max = PG_INT64_MAX >> (64 - length * BITS_PER_BYTE);
		profile.min = -profile.max - 1;
	}
	if (by_value && length < (int) sizeof(int32))
		profile.distinct = Min(rows, bhj_profile_positions(&profile));
	return profile;
}

/* Makes the profile that of a random part of its rows, or of its rows repeated. */
void
bhj_resize_profile(BhjProfile *profile, double rows)
{
	double values = bhj_profile_values(profile);

	if (rows < profile->rows && profile->distinct > 0)
	{
		double kept = rows / profile->rows;
		double repeats = values / profile->distinct;
		double missed = 0;

		/* The usual cases do without pow(), which would be the dearest step of an estimate. */
		if (isfinite(values) && repeats * kept < SURE_OCCURRENCES)
			missed = profile->distinct * (repeats <= 1 ? 1 - kept : pow(1 - kept, repeats));
		profile->distinct -= missed;
		profile->dense &= missed < 0.5;
	}
	profile->rows = rows;
	profile->distinct = Min(profile->distinct, bhj_profile_values(profile));
}

static void
extend_range(HeapTuple statistics, int kind, int64 *min, int64 *max)
{
	AttStatsSlot slot;

	if (!get_attstatsslot(&slot, statistics, kind, InvalidOid, ATTSTATSSLOT_VALUES))
		return;
	for (int i = 0; i < slot.nvalues; i++)
	{
		*min = Min(*min, (int64) slot.values[i]);
		*max = Max(*max, (int64) slot.values[i]);
	}
	free_attstatsslot(&slot);
}

static void
read_range(VariableStatData *data, BhjProfile *profile)
{
	int64 min = PG_INT64_MAX;
	int64 max = PG_INT64_MIN;

	/* The test that core makes before it finds a column's range. */
	if (!data->acl_ok &&
		!statistic_proc_security_check(
			data, get_opcode(lookup_type_cache(data->atttype, TYPECACHE_LT_OPR)->lt_opr)))
		return;

	extend_range(data->statsTuple, STATISTIC_KIND_HISTOGRAM, &min, &max);
	extend_range(data->statsTuple, STATISTIC_KIND_MCV, &min, &max);
	if (min > max)
	{
		if (profile->distinct <= 1)
			profile->min = profile->max = 0;
		return;
	}
	profile->min = min;
	profile->max = max;

	/* The sample has missed the ends, or the table has grown since. */
	profile->dense = profile->distinct >= bhj_profile_positions(profile) - 0.5;
	if (profile->dense && profile->distinct < PG_INT32_MAX && min < PG_INT64_MAX - PG_INT32_MAX)
		profile->max = Max(max, min + (int64) rint(profile->distinct) - 1);
}

/* Fills in a default profile from the statistics of a column or an expression, if it has any. */
bool
bhj_statistics_profile(PlannerInfo *root, Node *expression, BhjProfile *profile)
{
	VariableStatData data;
	Form_pg_statistic statistics;

	examine_variable(root, expression, 0, &data);
	profile->distinct_known = data.isunique;
	if (!HeapTupleIsValid(data.statsTuple))
		return false;

	statistics = (Form_pg_statistic) GETSTRUCT(data.statsTuple);
	profile->null_fraction = statistics->stanullfrac;
	if (!data.isunique && statistics->stadistinct != 0)
	{
		profile->distinct = statistics->stadistinct > 0 ? statistics->stadistinct :
														  -statistics->stadistinct * profile->rows;
		profile->distinct_known = true;
	}
	profile->distinct = Min(profile->distinct, bhj_profile_values(profile));

	if (profile->width == 0)
		read_range(&data, profile);
	else if (statistics->stawidth > 0)
		profile->width = statistics->stawidth;
	profile->short_header = profile->width <= VARATT_SHORT_MAX;
	profile->grounds |= BHJ_GROUND_STATISTICS;
	ReleaseVariableStats(data);
	return true;
}

/* Adds the rows of a partition or of a branch of a UNION.  The whole starts as zeros. */
static void
merge_profile(BhjProfile *whole, const BhjProfile *part)
{
	double old_values = bhj_profile_values(whole);
	double new_values = bhj_profile_values(part);
	double values = old_values + new_values;
	double rows = whole->rows + part->rows;
	bool by_value = part->width == 0;
	bool apart = by_value && (part->min > whole->max || part->max < whole->min);

	if (old_values == 0)
		*whole = *part;
	else if (new_values > 0)
	{
		double widest = Max(whole->width, part->width);

		if (apart || part->distinct > new_values * GROWING_DISTINCT_FRACTION)
			whole->distinct += part->distinct;
		else
			whole->distinct = Max(whole->distinct, part->distinct);
		whole->distinct_known &= part->distinct_known;
		whole->min = Min(whole->min, part->min);
		whole->max = Max(whole->max, part->max);
		if (by_value)
			whole->distinct = Min(whole->distinct, bhj_profile_positions(whole));
		whole->dense &= part->dense && whole->distinct >= bhj_profile_positions(whole) - 0.5;
		whole->width = isinf(values) ?
						   widest :
						   (whole->width * old_values + part->width * new_values) / values;
		if (part->width_owner == NULL)
			whole->width_owner = NULL;
		whole->grounds |= part->grounds;
	}
	whole->rows = rows;
	whole->null_fraction = rows > 0 && isfinite(rows) ? Max(1 - values / rows, 0) : 0;
}

static BhjProfile
children_profile(PlannerInfo *root, RelOptInfo *rel, Var *var, BhjValueForm form)
{
	BhjProfile whole = {0};
	ListCell *cell;

	foreach(cell, bhj_live_children(root, rel))
	{
		AppendRelInfo *child = lfirst(cell);
		BhjRowBound bound = bhj_bound_rows(root, find_base_rel(root, child->child_relid));
		BhjProfile part;

		/* An empty partition has no statistics, and its defaults would spoil the others'. */
		if (bound.unfiltered == 0)
			continue;
		part = bhj_profile(root, list_nth(child->translated_vars, var->varattno - 1), form);
		bhj_resize_profile(&part, bound.rows);
		merge_profile(&whole, &part);
	}
	return whole.rows > 0 ? whole : bhj_default_profile((Node *) var, 0);
}

/* With no statistics, a value may be as wide as its type or its row allows. */
static void
bound_width(RelOptInfo *rel, Var *var, double row_width, BhjProfile *profile)
{
	int32 most = type_maximum_size(var->vartype, var->vartypmod);

	if (most > 0 && most < row_width)
		profile->width = most;
	else if (row_width > profile->width)
	{
		profile->width = row_width;
		profile->width_owner = rel;
	}
}

static BhjProfile
table_profile(PlannerInfo *root, RelOptInfo *rel, Var *var, BhjValueForm form, BhjRowBound bound)
{
	RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	BhjProfile profile = bhj_default_profile((Node *) var, bound.unfiltered);
	bool local = rte->relkind != RELKIND_FOREIGN_TABLE && !rte->inh;
	bool variable = profile.width > 0 && get_typlen(var->vartype) == -1;

	if (!bhj_statistics_profile(root, (Node *) var, &profile) && bound.unfiltered > 0)
	{
		if (variable)
			bound_width(rel, var,
						local ? (double) rel->pages * BLCKSZ / bound.unfiltered :
								rel->reltarget->width,
						&profile);
		if (local && var->varattno > 0)
			profile.grounds |= BHJ_GROUND_DISK;
	}

	/* A whole row is flattened when it is formed. */
	if (var->varattno == InvalidAttrNumber)
		form = BHJ_FORM_FLAT;
	if (variable && local && form != BHJ_FORM_STORED && profile.null_fraction < 1 &&
		bound.unfiltered > 0)
	{
		double growth = bhj_toast_growth(rte->relid, var->varattno, form, bound.unfiltered);

		if (growth >= 1)
		{
			profile.width += growth / (1 - profile.null_fraction);
			profile.width_owner = NULL;
			profile.grounds |= BHJ_GROUND_EXPANDED;
		}
	}
	return profile;
}

/* A column of a planned subquery's result. */
static BhjProfile
output_profile(PlannerInfo *subroot, Var *var, BhjValueForm form, double rows)
{
	Query *query = subroot->parse;
	TargetEntry *entry =
		get_tle_by_resno(query->commandType == CMD_SELECT ? query->targetList : NIL, var->varattno);
	BhjProfile profile = {0};

	check_stack_depth();
	if (entry == NULL || subroot->hasRecursion)
		return bhj_default_profile((Node *) var, rows);

	if (query->setOperations == NULL)
		profile = bhj_profile(subroot, (Node *) entry->expr, form);
	for (int i = 1; query->setOperations != NULL && i < subroot->simple_rel_array_size; i++)
	{
		RelOptInfo *operand = subroot->simple_rel_array[i];
		BhjProfile part;

		if (operand == NULL || operand->subroot == NULL)
			continue;
		part = output_profile(operand->subroot, var, form, bhj_bound_query(operand->subroot).rows);
		merge_profile(&profile, &part);
	}

	/* Grouping on a column loses none of its values. */
	if (entry->ressortgroupref != 0 &&
		(get_sortgroupref_clause_noerr(entry->ressortgroupref, query->groupClause) != NULL ||
		 get_sortgroupref_clause_noerr(entry->ressortgroupref, query->distinctClause) != NULL))
	{
		bhj_resize_profile(&profile, bhj_bound_query_input(subroot).rows);
		profile.dense &= rows >= profile.distinct;
		profile.null_fraction = profile.null_fraction > 0 ? 1 / (profile.distinct + 1) : 0;
		profile.rows = rows;
	}
	bhj_resize_profile(&profile, rows);

	/* The operands of a set operation may be of other types than its result. */
	if ((profile.width == 0) != get_typbyval(var->vartype))
		return bhj_default_profile((Node *) var, rows);
	return profile;
}

static BhjProfile
values_profile(PlannerInfo *root, RangeTblEntry *rte, Var *var, BhjValueForm form)
{
	BhjProfile whole = {0};
	ListCell *cell;

	foreach(cell, rte->values_lists)
	{
		BhjProfile part = bhj_computed_profile(
			root, bhj_strip_labels(list_nth(lfirst(cell), var->varattno - 1)), form);

		bhj_resize_profile(&part, 1);
		merge_profile(&whole, &part);
	}
	return whole;
}

static BhjProfile
var_profile(PlannerInfo *root, Var *var, BhjValueForm form)
{
	RelOptInfo *rel = find_base_rel(root, var->varno);
	RangeTblEntry *rte = planner_rt_fetch(var->varno, root);
	BhjRowBound bound = bhj_bound_rows(root, rel);
	PlannerInfo *subroot = bhj_subquery_root(root, rel);
	BhjProfile profile;

	if (rel->rows <= 0)
		return bhj_default_profile((Node *) var, 0);

	/* Autovacuum never analyses a partitioned table, and a parent has no TOAST to look at. */
	if (rte->inh && var->varattno > 0 &&
		(form != BHJ_FORM_STORED || !bhj_has_statistics(root, (Node *) var) ||
		 rel->nparts != bms_num_members(rel->live_parts)))
		return children_profile(root, rel, var, form);

	if (rte->rtekind == RTE_RELATION)
		profile = table_profile(root, rel, var, form, bound);
	else if (subroot != NULL)
		profile = output_profile(subroot, var, form, bound.unfiltered);
	else if (rte->rtekind == RTE_VALUES && var->varattno > 0)
		profile = values_profile(root, rte, var, form);
	else if (rte->rtekind == RTE_FUNCTION && var->varattno == 1 &&
			 list_length(rte->functions) == 1 &&
			 exprType(linitial_node(RangeTblFunction, rte->functions)->funcexpr) == var->vartype)
		profile =
			bhj_profile(root, linitial_node(RangeTblFunction, rte->functions)->funcexpr, form);
	else
		profile = bhj_default_profile((Node *) var, bound.unfiltered);

	bhj_apply_filters(root, var, bhj_query_cache(root)->rels[var->varno].known_filters, &profile);
	bhj_resize_profile(&profile, bound.rows);
	return profile;
}

/* Not every Var is one: some stand for the identity of a row that is to be changed. */
static bool
is_column(PlannerInfo *root, Node *node)
{
	Var *var = (Var *) node;

	return IsA(var, Var) && var->varlevelsup == 0 && var->varno > 0 &&
		   var->varno < root->simple_rel_array_size && root->simple_rel_array[var->varno] != NULL;
}

BhjProfile
bhj_profile(PlannerInfo *root, Node *expression, BhjValueForm form)
{
	BhjQueryCache *cache = bhj_query_cache(root);
	Node *node = bhj_strip_labels(expression);
	Var *var = is_column(root, node) ? (Var *) node : NULL;
	List **profiles = var != NULL ? &cache->rels[var->varno].profiles : &cache->profiles;
	BhjCachedProfile *entry;
	MemoryContext caller;
	ListCell *cell;

	foreach(cell, *profiles)
	{
		entry = lfirst(cell);
		if (entry->form == form &&
			(var != NULL ? ((Var *) entry->expression)->varattno == var->varattno :
						   equal(entry->expression, node)))
			return entry->profile;
	}

	if (!bhj_descend(root))
		return bhj_default_profile(node, INFINITY);
	caller = MemoryContextSwitchTo(root->planner_cxt);
	entry = palloc(sizeof(BhjCachedProfile));
	entry->expression = copyObject(node);
	entry->form = form;
	entry->profile =
		var != NULL ? var_profile(root, var, form) : bhj_computed_profile(root, node, form);
	*profiles = lappend(*profiles, entry);
	MemoryContextSwitchTo(caller);
	bhj_ascend(root);
	return entry->profile;
}

/* The most combinations of values, NULL among them, that some expressions have in so many rows. */
double
bhj_count_groups(PlannerInfo *root, List *expressions, double rows)
{
	double groups = 1;
	ListCell *cell;

	foreach(cell, expressions)
	{
		BhjProfile profile = bhj_profile(root, lfirst(cell), BHJ_FORM_STORED);

		bhj_resize_profile(&profile, rows);
		groups *= Max(profile.distinct + (profile.null_fraction > 0 ? 1 : 0), 1);
	}
	return Min(groups, rows);
}
