/*
 * advice.h
 *	  Puts into words why a side is or is not broadcast, and what to do about it.
 */
#ifndef BHJ_ADVICE_H
#define BHJ_ADVICE_H

#include "planner/advise/survey.h"

typedef struct BhjAdvice
{
	char *reason;
	char *advice; /* NULL if there is nothing to improve */
} BhjAdvice;

extern BhjAdvice bhj_advise_on(const BhjCandidate *candidate, List *candidates);

#endif
