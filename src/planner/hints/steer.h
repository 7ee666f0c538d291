/*
 * steer.h
 *	  Adds bhj's paths to join relations, and enforces hints and bhj.force.
 */
#ifndef BHJ_STEER_H
#define BHJ_STEER_H

#include "planner/hints/hint.h"
#include "planner/join_path.h"

/* The state of one planning.  The caller zeroes it and sets the first two fields. */
typedef struct BhjSteering
{
	MemoryContext context; /* lasts as long as the planning */
	BhjHintSet *hints;	   /* or NULL */
	bool offered;		   /* some bhj path has been made */
	bool regenerating;	   /* the join hook is being called on our own behalf */
	List *levels;		   /* private to steer.c */
} BhjSteering;

extern void bhj_steer_join(BhjSteering *steering, const BhjJoinRequest *request);
extern BhjHint *bhj_find_broadcast_hint(BhjSteering *steering, const BhjJoinRequest *request);
extern void bhj_note_followed_hints(BhjSteering *steering, PlannerInfo *root);

#endif
