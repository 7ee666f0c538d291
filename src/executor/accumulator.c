/*
 * accumulator.c
 *	  The states of one aggregate, for all groups.
 *
 * Common aggregates have typed loops, and end in the very state that core's transition function
 * would have made.  The others call that function for each row.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/numeric.h"

#include "batch/decimal.h"
#include "executor/accumulator.h"
#include "executor/distinct.h"
#include "executor/transition.h"

/* Each loop, and the first field of State that it does not use. */
#define FOR_EACH_LOOP(X)                                                                           \
	X(COUNT, value)                                                                                \
	X(INT_SUM, squares)                                                                            \
	X(WORD_MIN, squares)                                                                           \
	X(WORD_MAX, squares)                                                                           \
	X(FLOAT_SUM, squares)                                                                          \
	X(FLOAT_MIN, squares)                                                                          \
	X(FLOAT_MAX, squares)                                                                          \
	X(FLOAT_MOMENTS, overflow)                                                                     \
	X(DECIMAL_MIN, squares)                                                                        \
	X(DECIMAL_MAX, squares)                                                                        \
	X(BIGINT_SUM, end)                                                                             \
	X(DECIMAL_SUM, end)

#define AS_ENUM(name, unused) LOOP_##name,
#define AS_SIZE(name, unused) offsetof(State, unused),

typedef enum Loop
{
	FOR_EACH_LOOP(AS_ENUM) LOOP_NONE
} Loop;

/*
 * The wide sums hand their total to core's state when it overflows.  That counts as one input, so
 * the other inputs are owed to it.
 */
typedef struct Overflow
{
	BhjTransitionState core;
	uint64 owed;
} Overflow;

/* Zeroed, it has seen no input. */
typedef struct State
{
	int64 count;
	union
	{
		int64 value;
		float8 real;
	};
	union
	{
		float8 squares;
		int64 scale;
	};
	Overflow *overflow;
	char end[FLEXIBLE_ARRAY_MEMBER];
} State;

static const Size state_sizes[] = {FOR_EACH_LOOP(AS_SIZE) sizeof(BhjTransitionState)};

struct BhjAccumulator
{
	Loop loop;
	const Aggref *aggref;
	bool is_float4;
	bool needs_count;
	BhjExpr *filter;
	List *args;
	BhjVector *vectors;
	BhjTransition *transition;
	BhjDistinct *distinct;
	ExprContext *states_context;
	ExprContext *row_context;
	MemoryContext memory; /* theirs */
	MemoryContext scratch;
	char *states;
};

/* clang-format off */
#define WORD_AGGREGATES(name) \
	name##_INT2: case name##_INT4: case name##_INT8: case name##_DATE: case name##_TIME: \
	case name##_TIMESTAMP: case name##_TIMESTAMPTZ: case name##_MONEY

static Loop
choose_loop(Oid aggregate)
{
	switch (aggregate)
	{
		case F_COUNT_: case F_COUNT_ANY:							return LOOP_COUNT;
		case F_SUM_INT2: case F_SUM_INT4:
		case F_AVG_INT2: case F_AVG_INT4:							return LOOP_INT_SUM;
		case F_SUM_INT8: case F_AVG_INT8:							return LOOP_BIGINT_SUM;
		case F_SUM_NUMERIC: case F_AVG_NUMERIC:						return LOOP_DECIMAL_SUM;
		case F_SUM_FLOAT4: case F_SUM_FLOAT8:						return LOOP_FLOAT_SUM;
		case F_AVG_FLOAT4: case F_AVG_FLOAT8:						return LOOP_FLOAT_MOMENTS;
		case WORD_AGGREGATES(F_MIN): case F_BOOL_AND: case F_EVERY:	return LOOP_WORD_MIN;
		case WORD_AGGREGATES(F_MAX): case F_BOOL_OR:				return LOOP_WORD_MAX;
		case F_MIN_FLOAT4: case F_MIN_FLOAT8:						return LOOP_FLOAT_MIN;
		case F_MAX_FLOAT4: case F_MAX_FLOAT8:						return LOOP_FLOAT_MAX;
		case F_MIN_NUMERIC:											return LOOP_DECIMAL_MIN;
		case F_MAX_NUMERIC:											return LOOP_DECIMAL_MAX;
		default:													return LOOP_NONE;
	}
}
/* clang-format on */

bool
bhj_aggregate_has_loop(const Aggref *aggref)
{
	return choose_loop(aggref->aggfnoid) != LOOP_NONE;
}

/* inputs is the aggregate's arguments, then its FILTER clause or NULL. */
BhjAccumulator *
bhj_accumulator_create(BhjExprScope *scope, Aggref *aggref, List *inputs, ExprContext *states)
{
	BhjAccumulator *self = palloc0(sizeof(BhjAccumulator));
	Loop loop = self->loop = choose_loop(aggref->aggfnoid);
	bool decimal = loop == LOOP_DECIMAL_SUM || loop == LOOP_DECIMAL_MIN || loop == LOOP_DECIMAL_MAX;
	int nargs = list_length(inputs) - 1;

	self->aggref = aggref;
	self->is_float4 = nargs > 0 && linitial_oid(aggref->aggargtypes) == FLOAT4OID;
	self->states_context = states;
	self->row_context = scope->node->ps.ps_ExprContext;
	self->memory = states->ecxt_per_tuple_memory;
	self->scratch = self->row_context->ecxt_per_tuple_memory;
	self->vectors = palloc0(Max(nargs, 1) * sizeof(BhjVector));
	for (int i = 0; i < nargs; i++)
		self->args = lappend(self->args, bhj_expr_compile_as(scope, list_nth(inputs, i), decimal));
	if (llast(inputs) != NULL)
		self->filter = bhj_expr_compile(scope, llast(inputs));
	if (loop == LOOP_NONE || loop == LOOP_BIGINT_SUM || loop == LOOP_DECIMAL_SUM)
		self->transition = bhj_transition_create(aggref, states);
	bhj_accumulator_share(self, aggref);
	return self;
}

/* Tells of another aggregate that has the same state.  Only a sum can do without the count. */
void
bhj_accumulator_share(BhjAccumulator *self, const Aggref *aggref)
{
	self->needs_count |= aggref->aggfnoid != F_SUM_INT8 && aggref->aggfnoid != F_SUM_NUMERIC;
}

/* For count(DISTINCT), whose counts are right only once they have been settled. */
void
bhj_accumulator_count_distinct(BhjAccumulator *self, bool grouped, Size memory_limit,
							   uint64 *disk_bytes)
{
	Assert(self->loop == LOOP_COUNT);
	self->distinct =
		bhj_distinct_create(self->aggref, linitial(self->args), grouped, memory_limit, disk_bytes);
}

static State *
state_of(const BhjAccumulator *self, uint32 group)
{
	return (State *) (self->states + group * state_sizes[self->loop]);
}

/* With no old groups, the memory of the states must have been reset. */
void
bhj_accumulator_reserve(BhjAccumulator *self, uint32 old_groups, uint32 groups)
{
	Size size = state_sizes[self->loop];

	self->states = bhj_resize(old_groups > 0 ? self->states : NULL, groups * size, self->memory);
	memset(self->states + old_groups * size, 0, (groups - old_groups) * size);
}

static void
feed_core(BhjAccumulator *self, State *state, Datum value)
{
	if (state->overflow == NULL)
		state->overflow = MemoryContextAllocZero(self->memory, sizeof(Overflow));
	*bhj_transition_arguments(self->transition) = (NullableDatum){value, false};
	bhj_transition_advance(self->transition, &state->overflow->core);
}

/* Uses the current memory context. */
static void
hand_over_total(BhjAccumulator *self, State *state)
{
	if (state->count == 0)
		return;
	feed_core(self, state,
			  self->loop == LOOP_BIGINT_SUM ?
				  Int64GetDatum(state->value) :
				  NumericGetDatum(int64_div_fast_to_numeric(state->value, (int) state->scale)));
	state->overflow->owed += state->count - 1;
	state->count = state->value = 0;
}

/* Adds a value that does not fit the total as it stands. */
static pg_noinline void
add_unusual(BhjAccumulator *self, State *state, Datum value)
{
	MemoryContext caller = MemoryContextSwitchTo(self->scratch);
	bool decimal = self->loop == LOOP_DECIMAL_SUM;

	if (decimal && !bhj_decimal_is_scaled(value))
		feed_core(self, state, value);
	else
	{
		hand_over_total(self, state);
		state->count = 1;
		state->value = decimal ? bhj_decimal_units(value) : DatumGetInt64(value);
		state->scale = decimal ? bhj_decimal_scale(value) : 0;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(self->scratch);
}

static pg_attribute_always_inline void
add_decimal(BhjAccumulator *self, State *state, Datum value)
{
	int64 shift = state->scale - bhj_decimal_scale(value);
	int64 units;

	if (likely(bhj_decimal_is_scaled(value) && shift >= 0 &&
			   !pg_mul_s64_overflow(bhj_decimal_units(value), bhj_powers_of_ten[shift], &units) &&
			   !pg_add_s64_overflow(state->value, units, &units)))
	{
		state->value = units;
		state->count++;
	}
	else
		add_unusual(self, state, value);
}

static inline void
keep_decimal(BhjAccumulator *self, State *state, Datum value, int sign)
{
	if (state->count > 0 && bhj_decimal_compare(value, state->value, self->scratch) * sign < 0)
		return;
	if (state->count > 0 && !bhj_decimal_is_scaled(state->value))
		pfree(DatumGetPointer(state->value));
	state->value = (int64) bhj_decimal_copy(value, self->memory);
}

/* The Youngs-Cramer step of float8_accum, with its rules for infinity. */
static inline void
add_moments(State *state, float8 value)
{
	float8 count = (float8) state->count + 1;
	float8 sum = state->real + value;
	float8 deviation = value * count - sum;

	if (state->count > 0)
		state->squares += deviation * deviation / (count * (float8) state->count);
	if (state->count > 0 && unlikely(isinf(sum) || isinf(state->squares)))
	{
		if (!isinf(state->real) && !isinf(value))
			float_overflow_error();
		state->squares = get_float8_nan();
	}
	else if (state->count == 0 && !isfinite(value))
		state->squares = get_float8_nan();
	state->real = sum;
}

static pg_attribute_always_inline void
step(BhjAccumulator *self, Loop loop, State *state, Datum value)
{
	int64 word = DatumGetInt64(value);
	float8 real = self->is_float4 ? DatumGetFloat4(value) : DatumGetFloat8(value);
	bool first = state->count == 0;

	switch (loop)
	{
		case LOOP_INT_SUM:
			state->value += word;
			break;
		case LOOP_WORD_MIN:
			state->value = (first | (word < state->value)) ? word : state->value;
			break;
		case LOOP_WORD_MAX:
			state->value = (first | (word > state->value)) ? word : state->value;
			break;
		case LOOP_FLOAT_SUM:
			state->real = first			  ? real :
						  self->is_float4 ? float4_pl((float4) state->real, (float4) real) :
											float8_pl(state->real, real);
			break;
		case LOOP_FLOAT_MIN:
			state->real = first ? real : float8_min(state->real, real);
			break;
		case LOOP_FLOAT_MAX:
			state->real = first ? real : float8_max(state->real, real);
			break;
		case LOOP_FLOAT_MOMENTS:
			add_moments(state, real);
			break;
		case LOOP_DECIMAL_MIN:
		case LOOP_DECIMAL_MAX:
			keep_decimal(self, state, value, loop == LOOP_DECIMAL_MIN ? -1 : 1);
			break;
		case LOOP_BIGINT_SUM:
			if (unlikely(pg_add_s64_overflow(state->value, word, &word)))
			{
				add_unusual(self, state, value);
				return;
			}
			state->value = word;
			break;
		case LOOP_DECIMAL_SUM:
			add_decimal(self, state, value);
			return;
		default:
			break;
	}
	state->count++;
}

static pg_attribute_always_inline void
run_loop(BhjAccumulator *self, Loop loop, Size size, BhjSelection selection, const uint32 *groups)
{
	const Datum *values = self->vectors[0].values;
	char *states = self->states;

	if (groups == NULL)
	{
		/* A local copy can stay in registers. */
		State state = {0};

		memcpy(&state, states, size);
		bhj_foreach_row(row, selection)
			step(self, loop, &state, loop == LOOP_COUNT ? 0 : values[row]);
		memcpy(states, &state, size);
		return;
	}
	bhj_foreach_row(row, selection)
		step(self, loop, (State *) (states + groups[row] * size),
			 loop == LOOP_COUNT ? 0 : values[row]);
}

static void
run_transitions(BhjAccumulator *self, BhjSelection selection, const uint32 *groups)
{
	BhjTransitionState *states = (BhjTransitionState *) self->states;
	NullableDatum *arguments = bhj_transition_arguments(self->transition);
	int nargs = list_length(self->args);

	bhj_foreach_row(row, selection)
	{
		for (int i = 0; i < nargs; i++)
			arguments[i] =
				(NullableDatum){self->vectors[i].values[row], bhj_is_null(self->vectors[i], row)};
		bhj_transition_advance(self->transition, &states[groups != NULL ? groups[row] : 0]);
	}
}

#define AS_CASE(name, unused)                                                                      \
	case LOOP_##name:                                                                              \
		run_loop(self, LOOP_##name, offsetof(State, unused), present, groups);                     \
		break;

/* Adds the selected rows to the groups that they have, or with no groups, all to group 0. */
void
bhj_accumulate(BhjAccumulator *self, const BhjBatch *batch, BhjSelection selection,
			   const uint32 *groups)
{
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjSelection present;
	ListCell *cell;

	if (self->filter != NULL)
		selection =
			bhj_select_true(self->filter->eval(self->filter, batch, selection), selection, rows);
	if (selection.count == 0)
		return;
	if (self->distinct != NULL)
	{
		bhj_distinct_add(self->distinct, batch, selection, groups);
		return;
	}
	foreach(cell, self->args)
	{
		BhjExpr *arg = lfirst(cell);

		self->vectors[foreach_current_index(cell)] = arg->eval(arg, batch, selection);
	}

	present = bhj_select_not_null(self->vectors, self->loop != LOOP_NONE, selection, rows);
	switch (self->loop)
	{
		FOR_EACH_LOOP(AS_CASE)
		case LOOP_NONE:
			run_transitions(self, present, groups);
	}
}

/* To be called when the groups have had all of their rows. */
void
bhj_accumulator_settle(BhjAccumulator *self)
{
	uint32 group;

	while (self->distinct != NULL && (group = bhj_distinct_next(self->distinct)) != BHJ_NO_KEY)
		state_of(self, group)->count++;
}

/* Drops what has not been settled. */
void
bhj_accumulator_reset(BhjAccumulator *self)
{
	if (self->distinct != NULL)
		bhj_distinct_reset(self->distinct);
}

static NullableDatum
make_array(Datum *values, int count, Oid type)
{
	return (NullableDatum){PointerGetDatum(
		construct_array(values, count, type, sizeof(Datum), true, TYPALIGN_DOUBLE))};
}

/* The state is used up. */
static NullableDatum
wide_sum_state(BhjAccumulator *self, State *state)
{
	Overflow unused = {0};
	NullableDatum result;

	/* Core's state is many times larger than ours, so it must not last beyond this row. */
	if (state->overflow == NULL)
	{
		state->overflow = &unused;
		bhj_transition_use_memory(self->transition, self->row_context);
	}
	hand_over_total(self, state);
	if (self->needs_count && state->overflow->owed > 0)
		bhj_transition_add_zeros(
			self->transition, &state->overflow->core,
			self->loop == LOOP_BIGINT_SUM ? Int64GetDatum(0) : NumericGetDatum(int64_to_numeric(0)),
			state->overflow->owed);
	result = bhj_transition_result(self->transition, &state->overflow->core);

	bhj_transition_use_memory(self->transition, self->states_context);
	state->overflow = NULL;
	return result;
}

/* A group's state in core's form, which can be had once.  Uses the current memory context. */
NullableDatum
bhj_accumulator_state(BhjAccumulator *self, uint32 group)
{
	State *state = state_of(self, group);
	Oid type = self->aggref->aggtranstype;

	switch (self->loop)
	{
		case LOOP_NONE:
			return bhj_transition_result(self->transition, (BhjTransitionState *) state);
		case LOOP_BIGINT_SUM:
		case LOOP_DECIMAL_SUM:
			return wide_sum_state(self, state);
		case LOOP_COUNT:
			return (NullableDatum){Int64GetDatum(state->count)};
		case LOOP_FLOAT_MOMENTS:
			return make_array((Datum[]){Float8GetDatum((float8) state->count),
										Float8GetDatum(state->real),
										Float8GetDatum(state->squares)},
							  3, FLOAT8OID);
		default:
			break;
	}

	if (type == INT8ARRAYOID)
		return make_array((Datum[]){Int64GetDatum(state->count), Int64GetDatum(state->value)}, 2,
						  INT8OID);
	if (state->count == 0)
		return (NullableDatum){0, true};
	return (NullableDatum){type == NUMERICOID ? bhj_decimal_to_numeric(state->value) :
						   type == FLOAT4OID  ? Float4GetDatum((float4) state->real) :
												Int64GetDatum(state->value)};
}
