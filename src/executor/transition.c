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

struct BhjTransition
{
	AggState context;
	AggStatePerTransData info;
	FunctionCallInfo call;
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

/* The states are kept in the per-tuple memory of the given context. */
BhjTransition *
bhj_transition_create(Aggref *aggref, ExprContext *states)
{
	BhjTransition *transition = palloc0(sizeof(BhjTransition));
	AggStatePerTrans info = &transition->info;
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(aggref->aggfnoid));
	Oid types[FUNC_MAX_ARGS];
	int ntypes = get_aggregate_argtypes(aggref, types);
	int nargs = list_length(aggref->args) + 1;
	Form_pg_aggregate form;
	Expr *expr;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", aggref->aggfnoid);
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	bhj_check_execute(form->aggtransfn, function_owner(aggref->aggfnoid));

	info->aggref = aggref;
	info->aggtranstype = aggref->aggtranstype;
	get_typlenbyval(info->aggtranstype, &info->transtypeLen, &info->transtypeByVal);
	load_initial_value(info, tuple);

	build_aggregate_transfn_expr(types, ntypes, 0, aggref->aggvariadic, info->aggtranstype,
								 aggref->inputcollid, form->aggtransfn, InvalidOid, &expr, NULL);
	fmgr_info(form->aggtransfn, &info->transfn);
	fmgr_info_set_expr((Node *) expr, &info->transfn);
	transition->call = palloc0(SizeForFunctionCallInfo(nargs));
	InitFunctionCallInfoData(*transition->call, &info->transfn, (short) nargs, aggref->inputcollid,
							 (Node *) &transition->context, NULL);

	if (OidIsValid(form->aggserialfn))
	{
		build_aggregate_serialfn_expr(form->aggserialfn, &expr);
		fmgr_info(form->aggserialfn, &info->serialfn);
		fmgr_info_set_expr((Node *) expr, &info->serialfn);
	}
	transition->combine_function = form->aggcombinefn;
	ReleaseSysCache(tuple);

	NodeSetTag(&transition->context, T_AggState);
	transition->context.ss.ps.state = states->ecxt_estate;
	transition->context.curaggcontext = states;
	transition->context.tmpcontext = CreateExprContext(states->ecxt_estate);
	transition->context.curpertrans = info;
	return transition;
}

void
bhj_transition_use_memory(BhjTransition *transition, ExprContext *states)
{
	transition->context.curaggcontext = states;
}

/* Where the caller puts the inputs for bhj_transition_advance. */
NullableDatum *
bhj_transition_arguments(BhjTransition *transition)
{
	return &transition->call->args[1];
}

static Datum
copy_to_states(const BhjTransition *transition, Datum value)
{
	MemoryContext caller =
		MemoryContextSwitchTo(transition->context.curaggcontext->ecxt_per_tuple_memory);

	value = datumCopy(value, transition->info.transtypeByVal, transition->info.transtypeLen);
	MemoryContextSwitchTo(caller);
	return value;
}

static void
start(const BhjTransition *transition, BhjTransitionState *state)
{
	state->isnull = state->awaits_input = transition->info.initValueIsNull;
	state->value = state->isnull ? 0 : copy_to_states(transition, transition->info.initValue);
	state->started = true;
}

/* Does a strict function leave this row out, or take it as the state? */
static bool
settled_by_strictness(const BhjTransition *transition, BhjTransitionState *state)
{
	FunctionCallInfo call = transition->call;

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
	FunctionCallInfo call = transition->call;
	MemoryContext row_memory = transition->context.tmpcontext->ecxt_per_tuple_memory;
	MemoryContext caller;
	Datum value;

	CHECK_FOR_INTERRUPTS();
	if (unlikely(!state->started))
		start(transition, state);
	if (transition->info.transfn.fn_strict && settled_by_strictness(transition, state))
		return;

	caller = MemoryContextSwitchTo(row_memory);
	call->args[0] = (NullableDatum){state->value, state->isnull};
	call->isnull = false;
	value = FunctionCallInvoke(call);
	if (!transition->info.transtypeByVal && value != state->value)
		value = ExecAggTransReparent(&transition->context, &transition->info, value, call->isnull,
									 state->value, state->isnull);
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
							 (Node *) &transition->context, NULL);
	call->args[0] = (NullableDatum){state, state == 0};
	call->args[1] = (NullableDatum){other, false};
	return FunctionCallInvoke(call);
}

static void
double_zeros(BhjTransition *transition, Datum zero)
{
	ExprContext *states = transition->context.curaggcontext;
	Datum *next = &transition->zeros[transition->nzeros];

	if (transition->nzeros++ == 0)
	{
		BhjTransitionState one = {0};

		fmgr_info_cxt(transition->combine_function, &transition->combine,
					  states->ecxt_per_query_memory);
		transition->context.curaggcontext = transition->zero_memory =
			CreateExprContext(states->ecxt_estate);
		*bhj_transition_arguments(transition) = (NullableDatum){zero, false};
		bhj_transition_advance(transition, &one);
		*next = one.value;
	}
	else
	{
		transition->context.curaggcontext = transition->zero_memory;
		*next = combine(transition, combine(transition, 0, next[-1]), next[-1]);
	}
	transition->context.curaggcontext = states;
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

/* The partial result, in the current memory context or the states'. */
Datum
bhj_transition_result(BhjTransition *transition, BhjTransitionState *state, bool *isnull)
{
	FmgrInfo *serialize = &transition->info.serialfn;
	Datum value;

	LOCAL_FCINFO(call, 1);

	if (!state->started)
		start(transition, state);
	value = MakeExpandedObjectReadOnly(state->value, state->isnull, transition->info.transtypeLen);
	*isnull = state->isnull;
	if (!OidIsValid(serialize->fn_oid) || (serialize->fn_strict && state->isnull))
		return value;

	InitFunctionCallInfoData(*call, serialize, 1, InvalidOid, (Node *) &transition->context, NULL);
	call->args[0] = (NullableDatum){value, state->isnull};
	value = FunctionCallInvoke(call);
	*isnull = call->isnull;
	return value;
}
