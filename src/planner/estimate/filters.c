/*
 * filters.c
 *	  Tells the filters that the planner can estimate from those for which it takes a default, and
 *	  works out what the former leave of a column's values.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_am.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_type.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/selfuncs.h"

#include "planner/estimate/internal.h"

/* A column with this correlation is taken to rise or fall with the order of the rows. */
#define ORDERED_CORRELATION 0.995

bool
bhj_has_statistics(PlannerInfo *root, Node *expression)
{
	VariableStatData data;
	bool found;

	examine_variable(root, expression, 0, &data);
	found = HeapTupleIsValid(data.statsTuple) || data.isunique;
	ReleaseVariableStats(data);
	return found;
}

static bool
operand_is_opaque(PlannerInfo *root, Node *operand, bool remote)
{
	return !(remote && IsA(bhj_strip_labels(operand), Var)) && !bhj_has_statistics(root, operand);
}

static bool
comparison_is_opaque(PlannerInfo *root, Oid opno, List *args, bool array, Index relid, bool remote)
{
	RegProcedure estimator = get_oprrest(opno);
	bool equality = estimator == F_EQSEL || estimator == F_NEQSEL;
	VariableStatData data;
	Node *other;
	bool on_left;
	bool known;

	/* These return a constant, whatever the statistics. */
	if (!OidIsValid(estimator) || estimator == F_CONTSEL || estimator == F_AREASEL ||
		estimator == F_POSITIONSEL)
		return true;
	if (!get_restriction_variable(root, args, relid, &data, &other, &on_left))
		return true;

	/* The number of distinct values says enough of an equality, and takes no privilege. */
	if (remote && IsA(data.var, Var))
		known = true;
	else if (HeapTupleIsValid(data.statsTuple))
		known = equality || statistic_proc_security_check(&data, get_opcode(opno));
	else
		known = equality && data.isunique;
	ReleaseVariableStats(data);

	if (!known || (array && !on_left))
		return true;
	if (array && IsA(other, ArrayCoerceExpr))
		other = (Node *) ((ArrayCoerceExpr *) other)->arg;
	return !IsA(other, Const) && !(equality && (!array || IsA(other, ArrayExpr)));
}

/*
 * Does the selectivity of a base relation's filter rest on a default?  If remote, another server
 * has estimated it, and is taken to have statistics for plain columns.
 */
bool
bhj_filter_is_opaque(PlannerInfo *root, Node *clause, Index relid, bool remote)
{
	ListCell *cell;

	check_stack_depth();
	switch (nodeTag(clause))
	{
		case T_Const:
			return false;
		case T_BoolExpr:
			foreach(cell, ((BoolExpr *) clause)->args)
			{
				if (bhj_filter_is_opaque(root, lfirst(cell), relid, remote))
					return true;
			}
			return false;
		case T_NullTest:
			return operand_is_opaque(root, (Node *) ((NullTest *) clause)->arg, remote);
		case T_BooleanTest:
			clause = (Node *) ((BooleanTest *) clause)->arg;
			return operand_is_opaque(root, clause, remote) &&
				   bhj_filter_is_opaque(root, clause, relid, remote);
		case T_FuncExpr:
			return true;
		case T_OpExpr:
		case T_DistinctExpr:
			return comparison_is_opaque(root, ((OpExpr *) clause)->opno, ((OpExpr *) clause)->args,
										false, relid, remote);
		case T_ScalarArrayOpExpr:
			return comparison_is_opaque(root, ((ScalarArrayOpExpr *) clause)->opno,
										((ScalarArrayOpExpr *) clause)->args, true, relid, remote);
		default:
			return operand_is_opaque(root, clause, remote);
	}
}

/* Of join clauses, core really estimates only the equalities and their negations. */
bool
bhj_join_clause_is_opaque(PlannerInfo *root, Node *clause)
{
	OpExpr *comparison = (OpExpr *) clause;
	RegProcedure estimator;

	if (!is_opclause(clause) || list_length(comparison->args) != 2)
		return true;
	estimator = get_oprjoin(comparison->opno);
	return (estimator != F_EQJOINSEL && estimator != F_NEQJOINSEL) ||
		   (!bhj_has_statistics(root, linitial(comparison->args)) &&
			!bhj_has_statistics(root, lsecond(comparison->args)));
}

static bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

/* Can the Datums of two types be compared as signed integers? */
static bool
compares_as_integers(Oid type, Oid other)
{
	return is_integer(type) ? is_integer(other) :
							  type == other && (type == DATEOID || type == TIMEOID ||
												type == TIMESTAMPOID || type == TIMESTAMPTZOID);
}

static int
btree_strategy(Oid opno, Oid type)
{
	Oid opclass = GetDefaultOpClass(type, BTREE_AM_OID);

	return OidIsValid(opclass) ? get_op_opfamily_strategy(opno, get_opclass_family(opclass)) :
								 InvalidStrategy;
}

static void
narrow_range(BhjProfile *profile, int64 min, int64 max)
{
	/* Values beyond the histogram are the ones that came after it. */
	if (min > profile->max || max < profile->min)
	{
		profile->min = profile->max = min > profile->max ? min : max;
		return;
	}
	profile->min = Max(profile->min, min);
	profile->max = Min(profile->max, max);
}

/* Returns whether the comparison keeps one run of consecutive values. */
static bool
apply_comparison(PlannerInfo *root, OpExpr *comparison, BhjProfile *profile, double *most_values)
{
	bool on_left = IsA(bhj_strip_labels(linitial(comparison->args)), Var);
	Node *column = list_nth(comparison->args, on_left ? 0 : 1);
	Node *other = list_nth(comparison->args, on_left ? 1 : 0);
	Oid opno = on_left ? comparison->opno : get_commutator(comparison->opno);
	int64 value;
	int strategy;

	if (!IsA(bhj_strip_labels(column), Var))
		return false;
	if (get_oprrest(comparison->opno) == F_EQSEL)
	{
		*most_values = 1;
		profile->max = profile->min;
		return true;
	}
	if (!compares_as_integers(exprType(column), exprType(other)))
		return false;

	other = estimate_expression_value(root, other);
	if (!IsA(other, Const) || ((Const *) other)->constisnull)
		return false;
	value = (int64) ((Const *) other)->constvalue;
	strategy = btree_strategy(opno, exprType(column));
	if (strategy == BTLessStrategyNumber && value > PG_INT64_MIN)
		narrow_range(profile, PG_INT64_MIN, value - 1);
	else if (strategy == BTLessEqualStrategyNumber)
		narrow_range(profile, PG_INT64_MIN, value);
	else if (strategy == BTGreaterStrategyNumber && value < PG_INT64_MAX)
		narrow_range(profile, value + 1, PG_INT64_MAX);
	else if (strategy == BTGreaterEqualStrategyNumber)
		narrow_range(profile, value, PG_INT64_MAX);
	else
		return false;
	return true;
}

static void
apply_list(ScalarArrayOpExpr *test, BhjProfile *profile, double *most_values)
{
	Node *column = linitial(test->args);
	Const *list = lsecond(test->args);
	ArrayType *array;
	ArrayIterator iterator;
	int64 min = PG_INT64_MAX;
	int64 max = PG_INT64_MIN;
	Datum value;
	bool isnull;

	if (!test->useOr || get_oprrest(test->opno) != F_EQSEL || !IsA(bhj_strip_labels(column), Var) ||
		!IsA(list, Const) || list->constisnull)
		return;
	array = DatumGetArrayTypeP(list->constvalue);
	*most_values = Min(*most_values, ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
	if (!compares_as_integers(exprType(column), ARR_ELEMTYPE(array)))
		return;

	iterator = array_create_iterator(array, 0, NULL);
	while (array_iterate(iterator, &value, &isnull))
	{
		min = isnull ? min : Min(min, (int64) value);
		max = isnull ? max : Max(max, (int64) value);
	}
	array_free_iterator(iterator);
	if (min <= max)
		narrow_range(profile, min, max);
}

static bool
is_ordered(PlannerInfo *root, Node *column)
{
	VariableStatData data;
	AttStatsSlot slot;
	bool ordered = false;

	examine_variable(root, column, 0, &data);
	if (HeapTupleIsValid(data.statsTuple) &&
		get_attstatsslot(&slot, data.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
						 ATTSTATSSLOT_NUMBERS))
	{
		ordered = fabs(slot.numbers[0]) >= ORDERED_CORRELATION;
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(data);
	return ordered;
}

/* Does a filter keep one stretch of a table, as a range of dates does in one that only grows? */
static bool
keeps_a_stretch(PlannerInfo *root, Node *clause)
{
	OpExpr *comparison = (OpExpr *) clause;
	Node *column;

	if (!is_opclause(clause) || list_length(comparison->args) != 2)
		return false;
	column = bhj_strip_labels(linitial(comparison->args));
	if (!IsA(column, Var))
		column = bhj_strip_labels(lsecond(comparison->args));

	switch (get_oprrest(comparison->opno))
	{
		case F_EQSEL:
		case F_SCALARLTSEL:
		case F_SCALARLESEL:
		case F_SCALARGTSEL:
		case F_SCALARGESEL:
			return IsA(column, Var) && is_ordered(root, column);
		default:
			return false;
	}
}

/* Leaves an ordered column the part of its values that lies in one stretch of the table. */
static void
apply_stretch(BhjProfile *profile, Selectivity share)
{
	double positions = bhj_profile_positions(profile);

	profile->rows = clamp_row_est(profile->rows * share);
	profile->distinct = Min(ceil(profile->distinct * share), bhj_profile_values(profile));
	if (profile->width == 0 && positions < (double) (PG_INT64_MAX / 2))
		profile->max = profile->min + (int64) Max(ceil(positions * share) - 1, 0);
}

/*
 * Applies those of a relation's filters that read this column alone, or one that runs parallel to
 * it.  They remove whole values, whereas the others remove some rows of every value.
 */
void
bhj_apply_filters(PlannerInfo *root, Var *var, List *filters, BhjProfile *profile)
{
	double values = bhj_profile_values(profile);
	bool unique = bhj_profile_is_unique(profile);
	double most_values = INFINITY;
	List *own = NIL;
	List *stretches = NIL;
	ListCell *cell;

	foreach(cell, filters)
	{
		RestrictInfo *filter = lfirst(cell);
		Node *clause = (Node *) filter->clause;
		bool tests_for_null = IsA(clause, NullTest) &&
							  IsA(bhj_strip_labels((Node *) ((NullTest *) clause)->arg), Var);
		Bitmapset *columns = NULL;
		int column;

		pull_varattnos(clause, var->varno, &columns);
		if (!bms_get_singleton_member(columns, &column) ||
			column + FirstLowInvalidHeapAttributeNumber != var->varattno)
		{
			if (keeps_a_stretch(root, clause))
				stretches = lappend(stretches, filter);
			continue;
		}
		own = lappend(own, filter);

		if (tests_for_null)
			profile->null_fraction = ((NullTest *) clause)->nulltesttype == IS_NULL ? 1 : 0;
		else if (find_nonnullable_rels(clause) != NULL)
			profile->null_fraction = 0;

		if (IsA(clause, ScalarArrayOpExpr))
			apply_list((ScalarArrayOpExpr *) clause, profile, &most_values);
		if (is_opclause(clause) && list_length(((OpExpr *) clause)->args) == 2)
			profile->dense &= apply_comparison(root, (OpExpr *) clause, profile, &most_values);
		else
			profile->dense &= tests_for_null;
	}
	if (values <= 0 || isinf(values))
		return;
	if (own == NIL)
	{
		if (stretches != NIL && is_ordered(root, (Node *) var))
			apply_stretch(profile, clauselist_selectivity(root, stretches, 0, JOIN_INNER, NULL));
		return;
	}

	profile->rows =
		clamp_row_est(profile->rows * clauselist_selectivity(root, own, 0, JOIN_INNER, NULL));
	if (isfinite(most_values))
		profile->distinct = Min(profile->distinct, most_values);
	else if (profile->dense && !unique)
		profile->distinct = bhj_profile_positions(profile);
	else
		profile->distinct *= Min(bhj_profile_values(profile) / values, 1);
	profile->distinct = Min(ceil(profile->distinct), bhj_profile_values(profile));
}
