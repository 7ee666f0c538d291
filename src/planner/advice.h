/*
 * advice.h
 *	  Puts into words why a side is or is not broadcast, and what to do about it.
 */
#ifndef BHJ_ADVICE_H
#define BHJ_ADVICE_H

#include "planner/survey.h"

/* The columns of bhj.advise() that the candidate does not give as they are. */
typedef struct BhjAdvice
{
	char *relation;
	int64 disk_bytes; /* -1 if it reads no local table */
	char *reason;
	char *advice; /* NULL if there is nothing to improve */
} BhjAdvice;

extern BhjAdvice bhj_advise_on(const BhjCandidate *candidate, List *candidates);

#endif
