/*
 * expr_call.c
 *	  Built-in functions: typed loops for arithmetic and casts, and plain calls for the others.
 *
 * A typed loop handles only the ordinary case.  For a row that overflows, divides by zero or is
 * otherwise unusual it calls core's function, which gives the result or raises the error.
 */
#include "postgres.h"

#include <math.h>

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/date.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "batch/decimal.h"
#include "batch/expr_internal.h"

#define FOR_EACH_LOOP(X)                                                                           \
	X(INT_ADD)                                                                                     \
	X(INT_SUBTRACT)                                                                                \
	X(INT_MULTIPLY)                                                                                \
	X(INT_DIVIDE)                                                                                  \
	X(INT_MODULO)                                                                                  \
	X(INT_NEGATE)                                                                                  \
	X(INT_NARROW)                                                                                  \
	X(INT_TO_FLOAT8)                                                                               \
	X(INT_TO_DECIMAL)                                                                              \
	X(FLOAT_ADD)                                                                                   \
	X(FLOAT_SUBTRACT)                                                                              \
	X(FLOAT_MULTIPLY)                                                                              \
	X(FLOAT_DIVIDE)                                                                                \
	X(FLOAT_NEGATE)                                                                                \
	X(FLOAT_CONVERT)                                                                               \
	X(DECIMAL_ADD)                                                                                 \
	X(DECIMAL_SUBTRACT)                                                                            \
	X(DECIMAL_MULTIPLY)                                                                            \
	X(DECIMAL_NEGATE)                                                                              \
	X(DATE_ADD)                                                                                    \
	X(DATE_SUBTRACT)                                                                               \
	X(DATE_DIFFERENCE)                                                                             \
	X(TIMESTAMP_TO_DATE)

#define AS_ENUM(name) LOOP_##name,

typedef enum Loop
{
	FOR_EACH_LOOP(AS_ENUM) LOOP_NONE, /* call the function for every row */
	LOOP_IDENTITY					  /* a cast that changes nothing in a vector */
} Loop;

/* The lengths of the arguments and the result, which tell float4 from float8, int2 from int8. */
typedef struct Lengths
{
	int16 left;
	int16 right;
	int16 result;
} Lengths;

typedef struct Call
{
	BhjExpr expr;
	Loop loop;
	Lengths lengths;
	BhjType type;
	FmgrInfo function;
	FunctionCallInfo fcinfo;
	int nargs;
	BhjExpr **args;
	BhjVector *vectors;
} Call;

/* clang-format off */
#define INT_FUNCTIONS(op) \
	F_INT2##op: case F_INT4##op: case F_INT8##op: case F_INT24##op: case F_INT42##op: \
	case F_INT28##op: case F_INT82##op: case F_INT48##op: case F_INT84##op
#define FLOAT_FUNCTIONS(op) \
	F_FLOAT4##op: case F_FLOAT8##op: case F_FLOAT48##op: case F_FLOAT84##op

static Loop
choose_loop(Oid function)
{
	switch (function)
	{
		case INT_FUNCTIONS(PL):									return LOOP_INT_ADD;
		case INT_FUNCTIONS(MI):									return LOOP_INT_SUBTRACT;
		case INT_FUNCTIONS(MUL):								return LOOP_INT_MULTIPLY;
		case INT_FUNCTIONS(DIV):								return LOOP_INT_DIVIDE;
		case F_INT2MOD: case F_INT4MOD: case F_INT8MOD:			return LOOP_INT_MODULO;
		case F_INT2UM: case F_INT4UM: case F_INT8UM:			return LOOP_INT_NEGATE;
		case F_INT4_INT2: case F_INT8_INT2: case F_INT8_INT4:
		case F_INT4_BOOL:										return LOOP_IDENTITY;
		case F_INT2_INT4: case F_INT2_INT8: case F_INT4_INT8:	return LOOP_INT_NARROW;
		case F_FLOAT8_INT2: case F_FLOAT8_INT4:
		case F_FLOAT8_INT8:										return LOOP_INT_TO_FLOAT8;
		case F_NUMERIC_INT2: case F_NUMERIC_INT4:
		case F_NUMERIC_INT8:									return LOOP_INT_TO_DECIMAL;
		case FLOAT_FUNCTIONS(PL):								return LOOP_FLOAT_ADD;
		case FLOAT_FUNCTIONS(MI):								return LOOP_FLOAT_SUBTRACT;
		case FLOAT_FUNCTIONS(MUL):								return LOOP_FLOAT_MULTIPLY;
		case FLOAT_FUNCTIONS(DIV):								return LOOP_FLOAT_DIVIDE;
		case F_FLOAT4UM: case F_FLOAT8UM:						return LOOP_FLOAT_NEGATE;
		case F_FLOAT8_FLOAT4:									return LOOP_FLOAT_CONVERT;
		case F_NUMERIC_ADD:										return LOOP_DECIMAL_ADD;
		case F_NUMERIC_SUB:										return LOOP_DECIMAL_SUBTRACT;
		case F_NUMERIC_MUL:										return LOOP_DECIMAL_MULTIPLY;
		case F_NUMERIC_UMINUS:									return LOOP_DECIMAL_NEGATE;
		case F_DATE_PLI:										return LOOP_DATE_ADD;
		case F_DATE_MII:										return LOOP_DATE_SUBTRACT;
		case F_DATE_MI:											return LOOP_DATE_DIFFERENCE;
		case F_DATE_TIMESTAMP:									return LOOP_TIMESTAMP_TO_DATE;
		default:												return LOOP_NONE;
	}
}
/* clang-format on */

static inline bool
int_result(int64 value, int length, Datum *result)
{
	*result = Int64GetDatum(value);
	return bhj_sign_extend(*result, length) == *result;
}

static inline float8
float_value(Datum value, int length)
{
	return length == sizeof(float4) ? DatumGetFloat4(value) : DatumGetFloat8(value);
}

/* Rounding a float8 sum, product or quotient of float4 values gives the float4 result exactly. */
static inline bool
float_result(float8 value, bool may_be_zero, int length, Datum *result)
{
	*result = length == sizeof(float4) ? Float4GetDatum((float4) value) : Float8GetDatum(value);
	value = float_value(*result, length);
	return isfinite(value) && (value != 0 || may_be_zero);
}

static inline bool
date_result(int64 date, int64 days, Datum *result)
{
	*result = Int64GetDatum(date + days);
	return IS_VALID_DATE(date) && IS_VALID_DATE(date + days);
}

/* Returns false to leave the row to core's function. */
static pg_attribute_always_inline bool
compute(Loop loop, Lengths lengths, Datum left, Datum right, Datum *result)
{
	int64 a = DatumGetInt64(left);
	int64 b = DatumGetInt64(right);
	float8 x = float_value(left, lengths.left);
	float8 y = float_value(right, lengths.right);
	int scale;

	switch (loop)
	{
		case LOOP_INT_ADD:
			return !pg_add_s64_overflow(a, b, &a) && int_result(a, lengths.result, result);
		case LOOP_INT_SUBTRACT:
			return !pg_sub_s64_overflow(a, b, &a) && int_result(a, lengths.result, result);
		case LOOP_INT_MULTIPLY:
			return !pg_mul_s64_overflow(a, b, &a) && int_result(a, lengths.result, result);
		case LOOP_INT_DIVIDE:
			return b != 0 && b != -1 && int_result(a / b, lengths.result, result);
		case LOOP_INT_MODULO:
			return b != 0 && b != -1 && int_result(a % b, lengths.result, result);
		case LOOP_INT_NEGATE:
			return a != PG_INT64_MIN && int_result(-a, lengths.result, result);
		case LOOP_INT_NARROW:
			return int_result(a, lengths.result, result);
		case LOOP_INT_TO_FLOAT8:
			return float_result((float8) a, true, sizeof(float8), result);
		case LOOP_INT_TO_DECIMAL:
			return bhj_decimal_make(a, 0, result);
		case LOOP_FLOAT_ADD:
			return float_result(x + y, true, lengths.result, result);
		case LOOP_FLOAT_SUBTRACT:
			return float_result(x - y, true, lengths.result, result);
		case LOOP_FLOAT_MULTIPLY:
			return float_result(x * y, x == 0 || y == 0, lengths.result, result);
		case LOOP_FLOAT_DIVIDE:
			return y != 0 && float_result(x / y, x == 0, lengths.result, result);
		case LOOP_FLOAT_NEGATE:
			return float_result(-x, true, lengths.result, result);
		case LOOP_FLOAT_CONVERT:
			return float_result(x, true, sizeof(float8), result);
		case LOOP_DECIMAL_ADD:
			return bhj_decimal_align(left, right, &a, &b, &scale) &&
				   !pg_add_s64_overflow(a, b, &a) && bhj_decimal_make(a, scale, result);
		case LOOP_DECIMAL_SUBTRACT:
			return bhj_decimal_align(left, right, &a, &b, &scale) &&
				   !pg_sub_s64_overflow(a, b, &a) && bhj_decimal_make(a, scale, result);
		case LOOP_DECIMAL_MULTIPLY:
			return bhj_decimal_is_scaled(left & right) &&
				   !pg_mul_s64_overflow(bhj_decimal_units(left), bhj_decimal_units(right), &a) &&
				   bhj_decimal_make(a, bhj_decimal_scale(left) + bhj_decimal_scale(right), result);
		case LOOP_DECIMAL_NEGATE:
			return bhj_decimal_is_scaled(left) &&
				   bhj_decimal_make(-bhj_decimal_units(left), bhj_decimal_scale(left), result);
		case LOOP_DATE_ADD:
			return date_result(a, b, result);
		case LOOP_DATE_SUBTRACT:
			return date_result(a, -b, result);
		case LOOP_DATE_DIFFERENCE:
			return IS_VALID_DATE(a) && IS_VALID_DATE(b) &&
				   int_result(a - b, lengths.result, result);
		case LOOP_TIMESTAMP_TO_DATE:
			return IS_VALID_TIMESTAMP(a) &&
				   date_result(a / USECS_PER_DAY, a % USECS_PER_DAY < 0 ? -1 : 0, result);
		default:
			return false;
	}
}

/* Whatever the function leaks, such as detoasted arguments, is gone before the next row. */
static pg_noinline Datum
call_core(Call *call, const BhjBatch *batch, size_t row)
{
	FunctionCallInfo fcinfo = call->fcinfo;
	MemoryContext row_memory = bhj_row_memory(&call->expr);
	MemoryContext caller = MemoryContextSwitchTo(row_memory);
	Datum result;

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < call->nargs; i++)
	{
		fcinfo->args[i].value = call->vectors[i].values[row];
		fcinfo->args[i].isnull = bhj_is_null(call->vectors[i], row);
		if (call->args[i]->decimal)
			fcinfo->args[i].value = bhj_decimal_to_numeric(fcinfo->args[i].value);
	}
	fcinfo->isnull = false;
	result = FunctionCallInvoke(fcinfo);

	if (fcinfo->isnull)
		result = 0;
	else if (call->expr.decimal)
		result = bhj_decimal_from_numeric(result, batch->memory);
	else
		result = bhj_copy_value(result, call->type, batch->memory);

	MemoryContextSwitchTo(caller);
	MemoryContextReset(row_memory);
	return result;
}

static pg_attribute_always_inline void
run_loop(Call *call, Loop loop, const BhjBatch *batch, BhjSelection selection)
{
	const Datum *left = call->vectors[0].values;
	const Datum *right = call->vectors[call->nargs - 1].values;
	Datum *results = call->expr.space.values;
	Lengths lengths = call->lengths;

	bhj_foreach_row(row, selection)
	{
		Datum result;

		results[row] = likely(compute(loop, lengths, left[row], right[row], &result)) ?
						   result :
						   call_core(call, batch, row);
	}
}

#define AS_CASE(name)                                                                              \
	case LOOP_##name:                                                                              \
		run_loop(call, LOOP_##name, batch, selection);                                             \
		break;

static BhjVector
eval_loop(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Call *call = (Call *) expr;
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjVector result;

	selection = bhj_eval_strict(expr, call->args, call->nargs, batch, selection, call->vectors,
								rows, &result);
	switch (call->loop)
	{
		FOR_EACH_LOOP(AS_CASE)
		default:
			pg_unreachable();
	}
	return result;
}

static BhjVector
eval_call(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Call *call = (Call *) expr;
	BhjVector result = expr->space;
	bool any_null = false;

	for (int i = 0; i < call->nargs; i++)
		call->vectors[i] = call->args[i]->eval(call->args[i], batch, selection);

	bhj_foreach_row(row, selection)
	{
		bool skip = false;

		for (int i = 0; i < call->nargs && call->function.fn_strict; i++)
			skip |= bhj_is_null(call->vectors[i], row);
		result.values[row] = skip ? 0 : call_core(call, batch, row);
		result.nulls[row] = skip || call->fcinfo->isnull;
		any_null |= result.nulls[row];
	}
	return (BhjVector){result.values, any_null ? result.nulls : NULL};
}

/* Even a leakproof function fails, for every row, if it cannot work with its collation. */
bool
bhj_call_can_fail(Oid function, Oid collation, List *args)
{
	if (!get_func_leakproof(function))
		return true;
	if (!OidIsValid(collation))
		return args != NIL && type_is_collatable(exprType(linitial(args)));
	return function == F_STARTS_WITH && !get_collation_isdeterministic(collation);
}

BhjExpr *
bhj_compile_call(BhjExprScope *scope, Expr *expr, Oid function, Oid collation, List *args)
{
	Loop loop = choose_loop(function);
	bool typed = loop != LOOP_NONE;
	Oid type = exprType((Node *) expr);
	Call *call;

	/* Core keeps statistics for users' functions, and knows how else they may misbehave. */
	if (function >= FirstGenbkiObjectId)
		return NULL;

	bhj_check_execute(function, GetUserId());
	if (loop == LOOP_IDENTITY)
		return bhj_compile(scope, linitial(args), false);

	call = bhj_expr_create(scope, sizeof(Call), typed ? eval_loop : eval_call,
						   typed ? BHJ_COST_WORD : BHJ_COST_CALL);
	call->loop = loop;
	call->type = bhj_type(type);
	call->expr.decimal = typed && type == NUMERICOID;
	call->expr.can_fail = bhj_call_can_fail(function, collation, args);
	call->nargs = list_length(args);
	call->args = palloc(call->nargs * sizeof(BhjExpr *));
	call->vectors = palloc(call->nargs * sizeof(BhjVector));
	for (int i = 0; i < call->nargs; i++)
	{
		Expr *arg = list_nth(args, i);
		bool decimal = typed && exprType((Node *) arg) == NUMERICOID;

		call->args[i] = bhj_expr_adopt(&call->expr, bhj_compile(scope, arg, decimal));
	}
	if (typed)
		call->lengths = (Lengths){get_typlen(exprType(linitial(args))),
								  get_typlen(exprType(llast(args))), call->type.length};

	fmgr_info(function, &call->function);
	fmgr_info_set_expr((Node *) expr, &call->function);
	call->fcinfo = palloc0(SizeForFunctionCallInfo(call->nargs));
	InitFunctionCallInfoData(*call->fcinfo, &call->function, (short) call->nargs, collation, NULL,
							 NULL);
	return &call->expr;
}
