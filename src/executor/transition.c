/*
 * transition.c
 *	  Calls an aggregate's own support functions, as core's Agg node would.
 *
 * They expect an AggState as their context.  Ours has the fields that AggCheckCallContext,
 * AggGetAggref, AggGetTempMemoryContext, AggStateIsShared and AggRegisterCallback read.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_proc.h"
#include "executor/execExpr.h"
#include "executor/executor.h"
#include "executor/nodeAgg.h"
#include "miscadmin.h"
#include "parser/parse_agg.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "batch/expr.h"
#include "executor/transition.h"

/* One of an aggregate's functions, ready to be called. */
typedef struct Support
{
	AggState context;
	AggStatePerTransData info;
	FmgrInfo function;
	FunctionCallInfo call; /* NULL if the aggregate lacks the function */
} Support;

/* Turns a state into a result, or for a partial aggregate, into what Finalize reads. */
struct BhjFinisher
{
	Support support;
	int16 result_length;
};

struct BhjTransition
{
	Support support;
	Oid combine_function;

	/* States that have had 1, 2, 4 ... zeros added, made when first needed. */
	FmgrInfo combine;
	ExprContext *zero_memory;
	int nzeros;
	Datum zeros[64];
};

static void
load_initial_value(AggStatePerTrans info, HeapTuple aggregate)
{
	Datum literal =
		SysCacheGetAttr(AGGFNOID, aggregate, Anum_pg_aggregate_agginitval, &info->initValueIsNull);
	Oid input;
	Oid parameter;

	if (info->initValueIsNull)
		return;
	getTypeInputInfo(info->aggtranstype, &input, &parameter);
	info->initValue = OidInputFunctionCall(input, TextDatumGetCString(literal), parameter, -1);
}

static Oid
function_owner(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Returns the aggregate's row of pg_aggregate, for the caller to release. */
static HeapTuple
init_support(Support *support, Aggref *aggref, ExprContext *states)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggref->aggfnoid));
	AggStatePerTrans info = &support->info;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", aggref->aggfnoid);

	info->aggref = aggref;
	info->aggshared = true; /* always a safe answer */
	info->aggtranstype = aggref->aggtranstype;
	get_typlenbyval(info->aggtranstype, &info->transtypeLen, &info->transtypeByVal);

	NodeSetTag(&support->context, T_AggState);
	support->context.ss.ps.state = states->ecxt_estate;
	support->context.curaggcontext = states;
	support->context.tmpcontext = CreateExprContext(states->ecxt_estate);
	support->context.curpertrans = info;
	return tuple;
}

/* All arguments start out null. */
static void
prepare_call(Support *support, FuncExpr *expr)
{
	int nargs = list_length(expr->args);

	bhj_check_execute(expr->funcid, function_owner(support->info.aggref->aggfnoid));
	fmgr_info(expr->funcid, &support->function);
	fmgr_info_set_expr((Node *) expr, &support->function);
	support->call = palloc(SizeForFunctionCallInfo(nargs));
	InitFunctionCallInfoData(*support->call, &support->function, (short) nargs, expr->inputcollid,
							 (Node *) &support->context, NULL);
	for (int i = 0; i < nargs; i++)
		support->call->args[i] = (NullableDatum){0, true};
}

/* The states are kept in the per-tuple memory of the given context. */
BhjTransition *
bhj_transition_create(Aggref *aggref, ExprContext *states)
{
	BhjTransition *transition = palloc0(sizeof(BhjTransition));
	HeapTuple tuple = init_support(&transition->support, aggref, states);
	Form_pg_aggregate form = (Form_pg_aggregate) GETSTRUCT(tuple);
	Oid types[FUNC_MAX_ARGS];
	int ntypes = get_aggregate_argtypes(aggref, types);
	Expr *expr;

	build_aggregate_transfn_expr(types, ntypes, 0, aggref->aggvariadic, aggref->aggtranstype,
								 aggref->inputcollid, form->aggtransfn, InvalidOid, &expr, NULL);
	prepare_call(&transition->support, castNode(FuncExpr, expr));
	load_initial_value(&transition->support.info, tuple);
	transition->combine_function = form->aggcombinefn;
	ReleaseSysCache(tuple);
	return transition;
}

void
bhj_transition_use_memory(BhjTransition *transition, ExprContext *states)
{
	transition->support.context.curaggcontext = states;
}

/* Where the caller puts the inputs for bhj_transition_advance. */
NullableDatum *
bhj_transition_arguments(BhjTransition *transition)
{
	return &transition->support.call->args[1];
}

static Datum
copy_to_states(const BhjTransition *transition, Datum value)
{
	MemoryContext caller =
		MemoryContextSwitchTo(transition->support.context.curaggcontext->ecxt_per_tuple_memory);

	value = datumCopy(value, transition->support.info.transtypeByVal,
					  transition->support.info.transtypeLen);
	MemoryContextSwitchTo(caller);
	return value;
}

static void
start(const BhjTransition *transition, BhjTransitionState *state)
{
	state->isnull = state->awaits_input = transition->support.info.initValueIsNull;
	state->value =
		state->isnull ? 0 : copy_to_states(transition, transition->support.info.initValue);
	state->started = true;
}

/* Does a strict function leave this row out, or take it as the state? */
static bool
settled_by_strictness(const BhjTransition *transition, BhjTransitionState *state)
{
	FunctionCallInfo call = transition->support.call;

	for (int i = 1; i < call->nargs; i++)
	{
		if (call->args[i].isnull)
			return true;
	}
	if (!state->awaits_input)
		return state->isnull;

	state->value = copy_to_states(transition, call->args[1].value);
	state->isnull = state->awaits_input = false;
	return true;
}

/* A zeroed state is a new one. */
void
bhj_transition_advance(BhjTransition *transition, BhjTransitionState *state)
{
	FunctionCallInfo call = transition->support.call;
	MemoryContext row_memory = transition->support.context.tmpcontext->ecxt_per_tuple_memory;
	MemoryContext caller;
	Datum value;

	CHECK_FOR_INTERRUPTS();
	if (unlikely(!state->started))
		start(transition, state);
	if (call->flinfo->fn_strict && settled_by_strictness(transition, state))
		return;

	caller = MemoryContextSwitchTo(row_memory);
	call->args[0] = (NullableDatum){state->value, state->isnull};
	call->isnull = false;
	value = FunctionCallInvoke(call);
	if (!transition->support.info.transtypeByVal && value != state->value)
		value = ExecAggTransReparent(&transition->support.context, &transition->support.info, value,
									 call->isnull, state->value, state->isnull);
	state->value = value;
	state->isnull = call->isnull;
	MemoryContextSwitchTo(caller);
	MemoryContextReset(row_memory);
}

/* Adds other to state, which is null if it is 0. */
static Datum
combine(BhjTransition *transition, Datum state, Datum other)
{
	LOCAL_FCINFO(call, 2);

	InitFunctionCallInfoData(*call, &transition->combine, 2, InvalidOid,
							 (Node *) &transition->support.context, NULL);
	call->args[0] = (NullableDatum){state, state == 0};
	call->args[1] = (NullableDatum){other, false};
	return FunctionCallInvoke(call);
}

static void
double_zeros(BhjTransition *transition, Datum zero)
{
	ExprContext *states = transition->support.context.curaggcontext;
	Datum *next = &transition->zeros[transition->nzeros];

	if (transition->nzeros++ == 0)
	{
		BhjTransitionState one = {0};

		fmgr_info_cxt(transition->combine_function, &transition->combine,
					  states->ecxt_per_query_memory);
		transition->support.context.curaggcontext = transition->zero_memory =
			CreateExprContext(states->ecxt_estate);
		*bhj_transition_arguments(transition) = (NullableDatum){zero, false};
		bhj_transition_advance(transition, &one);
		*next = one.value;
	}
	else
	{
		transition->support.context.curaggcontext = transition->zero_memory;
		*next = combine(transition, combine(transition, 0, next[-1]), next[-1]);
	}
	transition->support.context.curaggcontext = states;
}

/*
 * Makes core's private state of a sum count more inputs, in logarithmic time and without knowing
 * its layout.  The state must not be null.
 */
void
bhj_transition_add_zeros(BhjTransition *transition, BhjTransitionState *state, Datum zero,
						 uint64 count)
{
	for (int bit = 0; count > 0; bit++, count >>= 1)
	{
		if (bit == transition->nzeros)
			double_zeros(transition, zero);
		if (count & 1)
			state->value = combine(transition, state->value, transition->zeros[bit]);
	}
}

NullableDatum
bhj_transition_result(BhjTransition *transition, BhjTransitionState *state)
{
	int16 length = transition->support.info.transtypeLen;

	if (!state->started)
		start(transition, state);
	return (NullableDatum){MakeExpandedObjectReadOnly(state->value, state->isnull, length),
						   state->isnull};
}

BhjFinisher *
bhj_finisher_create(Aggref *aggref, ExprContext *states)
{
	BhjFinisher *finisher = palloc0(sizeof(BhjFinisher));
	HeapTuple tuple = init_support(&finisher->support, aggref, states);
	Form_pg_aggregate form = (Form_pg_aggregate) GETSTRUCT(tuple);
	bool partial = DO_AGGSPLIT_SKIPFINAL(aggref->aggsplit);
	Oid types[FUNC_MAX_ARGS];
	int ntypes = get_aggregate_argtypes(aggref, types);
	Expr *expr = NULL;

	bhj_check_execute(aggref->aggfnoid, GetUserId());
	if (partial && OidIsValid(form->aggserialfn))
		build_aggregate_serialfn_expr(form->aggserialfn, &expr);
	else if (!partial && OidIsValid(form->aggfinalfn))
		build_aggregate_finalfn_expr(types, form->aggfinalextra ? ntypes + 1 : 1,
									 aggref->aggtranstype, aggref->aggtype, aggref->inputcollid,
									 form->aggfinalfn, &expr);
	if (expr != NULL)
		prepare_call(&finisher->support, castNode(FuncExpr, expr));
	finisher->result_length = get_typlen(aggref->aggtype);
	ReleaseSysCache(tuple);
	return finisher;
}

/* The result is in the current memory context or the state's. */
NullableDatum
bhj_finish(BhjFinisher *finisher, NullableDatum state)
{
	FunctionCallInfo call = finisher->support.call;
	Datum value;

	if (call == NULL)
		return state;
	if (call->flinfo->fn_strict && (state.isnull || call->nargs > 1))
		return (NullableDatum){0, true};

	call->args[0] = state;
	call->isnull = false;
	value = FunctionCallInvoke(call);
	return (NullableDatum){MakeExpandedObjectReadOnly(value, call->isnull, finisher->result_length),
						   call->isnull};
}
