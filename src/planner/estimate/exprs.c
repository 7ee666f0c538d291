/*
 * exprs.c
 *	  Describes the values of a computed column from those of its arguments.
 *
 * A function reads its arguments expanded and returns its result so.  Unless it is one of the few
 * that are known here, its result is taken to be as wide as all of its arguments together.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "catalog/pg_type.h"
#include "common/int.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "planner/estimate/internal.h"

#define MD5_LENGTH 32

/* The length as text of a value that is passed by value. */
#define PRINTED_WIDTH 8

typedef struct Arguments
{
	PlannerInfo *root;
	BhjValueForm form;
	List *profiles;
} Arguments;

static BhjProfile
constant_profile(Const *constant)
{
	BhjProfile profile = {.rows = 1, .distinct = 1, .distinct_known = true};

	if (constant->constisnull)
	{
		profile = bhj_default_profile((Node *) constant, 1);
		profile.null_fraction = 1;
		profile.distinct = 0;
	}
	else if (constant->constbyval)
	{
		profile.min = profile.max = (int64) constant->constvalue;
		profile.dense = true;
	}
	else if (constant->constlen == -1)
		profile.width = (double) toast_raw_datum_size(constant->constvalue);
	else
		profile.width = (double) datumGetSize(constant->constvalue, false, constant->constlen);
	return profile;
}

/* Called for the children of one node; goes deeper only to get past what is not an expression. */
static bool
collect_argument(Node *node, void *context)
{
	Arguments *arguments = context;
	BhjProfile *profile;

	if (node == NULL || IsA(node, SortGroupClause))
		return false;
	if (IsA(node, List) || IsA(node, TargetEntry) || IsA(node, CaseWhen))
		return expression_tree_walker(node, collect_argument, context);

	if (!OidIsValid(exprType(node)))
		return false;

	/* Only columns go through the cache, which a large expression would swamp. */
	node = bhj_strip_labels(node);
	profile = palloc(sizeof(BhjProfile));
	if (IsA(node, Var))
		*profile = bhj_profile(arguments->root, node, arguments->form);
	else if (bhj_descend(arguments->root))
	{
		*profile = bhj_computed_profile(arguments->root, node, arguments->form);
		bhj_ascend(arguments->root);
	}
	else
		*profile = bhj_default_profile(node, INFINITY);
	arguments->profiles = lappend(arguments->profiles, profile);
	return false;
}

static Oid
function_of(Node *node)
{
	switch (nodeTag(node))
	{
		case T_FuncExpr:
			return ((FuncExpr *) node)->funcid;
		case T_OpExpr:
			return get_opcode(((OpExpr *) node)->opno);
		default:
			return InvalidOid;
	}
}

static double
content_length(const BhjProfile *profile)
{
	return Max(profile->width - (profile->short_header ? VARHDRSZ_SHORT : VARHDRSZ), 1);
}

/* The length of the result of a string function, given that of its arguments together. */
static double
result_length(Oid function, List *arguments, double length)
{
	const BhjProfile *first;
	const BhjProfile *last;
	double count;

	if (function == F_MD5_TEXT || function == F_MD5_BYTEA)
		return MD5_LENGTH;
	if (list_length(arguments) < 2)
		return length;

	first = linitial(arguments);
	last = function == F_LPAD_TEXT_INT4_TEXT || function == F_RPAD_TEXT_INT4_TEXT ?
			   lsecond(arguments) :
			   llast(arguments);
	if (!last->distinct_known || last->min < 0)
		return length;
	count = ((double) last->min + (double) last->max) / 2;

	switch (function)
	{
		case F_LEFT:
		case F_RIGHT:
		case F_SUBSTR_TEXT_INT4_INT4:
		case F_SUBSTRING_TEXT_INT4_INT4:
			return Min(length, count);
		case F_LPAD_TEXT_INT4:
		case F_RPAD_TEXT_INT4:
		case F_LPAD_TEXT_INT4_TEXT:
		case F_RPAD_TEXT_INT4_TEXT:
			return count;
		case F_REPEAT:
			return content_length(first) * count;
		default:
			return length;
	}
}

/* The conditions of a CASE are among its arguments, which at most widens the range to 0 and 1. */
static void
span_arguments(List *arguments, BhjProfile *result)
{
	int64 min = PG_INT64_MAX;
	int64 max = PG_INT64_MIN;
	ListCell *cell;

	foreach(cell, arguments)
	{
		const BhjProfile *argument = lfirst(cell);

		if (argument->width == 0 && argument->null_fraction < 1)
		{
			min = Min(min, argument->min);
			max = Max(max, argument->max);
		}
	}
	if (min <= max)
	{
		result->min = min;
		result->max = max;
	}
}

/* Follows the range of an integer through a cast, or through arithmetic with a constant. */
static void
follow_range(Oid function, List *arguments, BhjProfile *result)
{
	const BhjProfile *left = linitial(arguments);
	const BhjProfile *right = llast(arguments);
	int64 constant = right->min == right->max ? right->min : 0;
	int64 min = left->min;
	int64 max = left->max;
	bool dense = left->dense;

	switch (function)
	{
		case F_INT4_INT2:
		case F_INT4_INT8:
		case F_INT8_INT2:
		case F_INT8_INT4:
			break;
		case F_INT4PL:
		case F_INT8PL:
		case F_INT84PL:
		case F_DATE_PLI:
			if (pg_add_s64_overflow(min, right->min, &min) ||
				pg_add_s64_overflow(max, right->max, &max))
				return;
			dense &= right->min == right->max;
			break;
		case F_INT4MI:
		case F_INT8MI:
		case F_INT84MI:
		case F_DATE_MII:
			if (pg_sub_s64_overflow(min, right->max, &min) ||
				pg_sub_s64_overflow(max, right->min, &max))
				return;
			dense &= right->min == right->max;
			break;
		case F_INT4MUL:
		case F_INT8MUL:
		case F_INT84MUL:
			if (constant <= 0 || pg_mul_s64_overflow(min, constant, &min) ||
				pg_mul_s64_overflow(max, constant, &max))
				return;
			dense = false;
			break;
		case F_INT4DIV:
		case F_INT8DIV:
		case F_INT84DIV:
			if (constant <= 0)
				return;
			min /= constant;
			max /= constant;
			break;
		case F_INT4MOD:
		case F_INT8MOD:
			if (constant <= 0)
				return;
			min = min < 0 ? 1 - constant : 0;
			max = Max(Min(max, constant - 1), 0);
			break;
		default:
			return;
	}
	result->min = min;
	result->max = max;
	result->dense = dense;
	result->distinct = Min(result->distinct, bhj_profile_positions(result));
}

static bool
returns_an_argument(Node *node)
{
	if (IsA(node, Aggref))
	{
		Aggref *aggregate = (Aggref *) node;
		char *name = get_func_name(aggregate->aggfnoid);

		return (strcmp(name, "min") == 0 || strcmp(name, "max") == 0) &&
			   list_length(aggregate->aggargtypes) == 1 &&
			   aggregate->aggtype == linitial_oid(aggregate->aggargtypes);
	}
	return IsA(node, CaseExpr) || IsA(node, CoalesceExpr) || IsA(node, MinMaxExpr) ||
		   IsA(node, NullIfExpr);
}

static BhjProfile
set_returning_profile(PlannerInfo *root, Node *call, List *arguments, BhjProfile result)
{
	Oid function = function_of(call);
	int grounds = 0;

	result.rows = result.distinct = result.rows * bhj_function_rows(root, call, &grounds);
	result.distinct_known = false;
	if (function == F_GENERATE_SERIES_INT4_INT4 || function == F_GENERATE_SERIES_INT8_INT8 ||
		function == F_GENERATE_SERIES_INT4_INT4_INT4 ||
		function == F_GENERATE_SERIES_INT8_INT8_INT8)
	{
		const BhjProfile *start = linitial(arguments);
		const BhjProfile *stop = lsecond(arguments);

		result.min = Min(start->min, stop->min);
		result.max = Max(start->max, stop->max);
		result.distinct_known = isfinite(result.rows);
		result.dense = result.distinct >= bhj_profile_positions(&result);
	}
	return result;
}

static BhjProfile
aggregate_profile(PlannerInfo *root, Aggref *aggregate, List *arguments, BhjProfile result,
				  double length)
{
	double input = bhj_bound_query_input(root).rows;
	double groups = bhj_count_groups(
		root, get_sortgrouplist_exprs(root->parse->groupClause, root->parse->targetList), input);
	double per_group = isfinite(input) && groups > 0 ? input / groups : 1;

	result.rows = result.distinct = groups;
	result.distinct_known = false;
	if (returns_an_argument((Node *) aggregate))
	{
		result = *(BhjProfile *) linitial(arguments);
		result.dense = false;
		bhj_resize_profile(&result, groups);
	}
	else if (aggregate->aggfnoid == F_COUNT_ || aggregate->aggfnoid == F_COUNT_ANY)
	{
		/* Counts spread about their mean. */
		result.min = 0;
		result.max = (int64) Min(per_group * 4, PG_UINT32_MAX);
	}
	else if (aggregate->aggtype != NUMERICOID && get_typlen(aggregate->aggtype) == -1)
		result.width = VARHDRSZ + Max(length, 1) * per_group;
	return result;
}

/* An expression has statistics if it is indexed, or was named in CREATE STATISTICS. */
static bool
has_own_statistics(PlannerInfo *root, Node *expression, BhjProfile *profile)
{
	RelOptInfo *rel;
	BhjRowBound bound;
	int relid;

	if (!bms_get_singleton_member(pull_varnos(root, expression), &relid) ||
		(rel = root->simple_rel_array[relid]) == NULL ||
		(rel->indexlist == NIL && rel->statlist == NIL))
		return false;
	bound = bhj_bound_rows(root, rel);
	*profile = bhj_default_profile(expression, bound.unfiltered);
	if (!bhj_statistics_profile(root, expression, profile))
		return false;
	bhj_resize_profile(profile, bound.rows);
	return true;
}

/* Of anything but a Var of this query. */
BhjProfile
bhj_computed_profile(PlannerInfo *root, Node *expression, BhjValueForm form)
{
	Arguments arguments = {root, BHJ_FORM_STORED};
	BhjProfile result;
	Oid function = function_of(expression);
	Oid type = exprType(expression);
	double length = 0;
	double widest = 0;
	int32 most;
	ListCell *cell;

	check_stack_depth();
	if (IsA(expression, Const))
		return constant_profile((Const *) expression);
	if (IsA(expression, Param) || IsA(expression, Var))
		return bhj_default_profile(expression, 1);
	if (IsA(expression, SubPlan) || IsA(expression, AlternativeSubPlan) ||
		IsA(expression, WindowFunc) || IsA(expression, GroupingFunc) ||
		IsA(expression, CaseTestExpr))
		return bhj_default_profile(expression, INFINITY);
	if (has_own_statistics(root, expression, &result))
		return result;

	result = bhj_default_profile(expression, 1);
	result.distinct_known = true;
	if (result.width > 0)
		arguments.form = returns_an_argument(expression) ? form : BHJ_FORM_EXPANDED;
	expression_tree_walker(expression, collect_argument, &arguments);
	foreach(cell, arguments.profiles)
	{
		const BhjProfile *argument = lfirst(cell);

		result.rows = Max(result.rows, argument->rows);
		result.distinct *= Max(argument->distinct, 1);
		result.distinct_known &= argument->distinct_known;
		result.grounds |= argument->grounds;
		if (OidIsValid(function) && func_strict(function))
			result.null_fraction = Max(result.null_fraction, argument->null_fraction);
		length += argument->width > 0 ? content_length(argument) : PRINTED_WIDTH;
		widest = Max(widest, argument->width);
	}

	if (IsA(expression, Aggref))
		return aggregate_profile(root, (Aggref *) expression, arguments.profiles, result, length);
	if (expression_returns_set(expression))
		return set_returning_profile(root, expression, arguments.profiles, result);
	if (contain_volatile_functions(expression))
	{
		result.rows = result.distinct = INFINITY;
		result.distinct_known = false;
	}
	result.distinct = Min(result.distinct, bhj_profile_values(&result));

	if (result.width == 0)
	{
		if (returns_an_argument(expression))
			span_arguments(arguments.profiles, &result);
		else if (arguments.profiles != NIL)
			follow_range(function, arguments.profiles, &result);
		result.distinct = Min(result.distinct, bhj_profile_positions(&result));
	}
	else if (returns_an_argument(expression))
		result.width = Max(widest, 1);
	else if (type != NUMERICOID && get_typlen(type) == -1 && arguments.profiles != NIL)
	{
		result.width =
			ceil((VARHDRSZ + result_length(function, arguments.profiles, length)) / ALIGNOF_INT) *
			ALIGNOF_INT;
		most = type_maximum_size(type, exprTypmod(expression));
		if (most > 0)
			result.width = Min(result.width, most);
	}
	return result;
}
