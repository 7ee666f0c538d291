/*
 * transition.h
 *	  Calls an aggregate's own support functions, as core's Agg node would.
 */
#ifndef BHJ_TRANSITION_H
#define BHJ_TRANSITION_H

#include "nodes/execnodes.h"

typedef struct BhjTransition BhjTransition;
typedef struct BhjFinisher BhjFinisher;

typedef struct BhjTransitionState
{
	Datum value;
	bool isnull;
	bool started;
	bool awaits_input; /* a strict function with no initial value starts from the first */
} BhjTransitionState;

extern BhjTransition *bhj_transition_create(Aggref *aggref, ExprContext *states);
extern void bhj_transition_use_memory(BhjTransition *transition, ExprContext *states);
extern NullableDatum *bhj_transition_arguments(BhjTransition *transition);
extern void bhj_transition_advance(BhjTransition *transition, BhjTransitionState *state);
extern void bhj_transition_add_zeros(BhjTransition *transition, BhjTransitionState *state,
									 Datum zero, uint64 count);
extern NullableDatum bhj_transition_result(BhjTransition *transition, BhjTransitionState *state);

extern BhjFinisher *bhj_finisher_create(Aggref *aggref, ExprContext *states);
extern NullableDatum bhj_finish(BhjFinisher *finisher, NullableDatum state);

#endif
