/*
 * survey.h
 *	  Records, for bhj.advise(), what becomes of each possible build side while a query is planned.
 */
#ifndef BHJ_SURVEY_H
#define BHJ_SURVEY_H

#include "planner/advise/side_notes.h"
#include "planner/hints/steer.h"
#include "planner/join.h"

/* How near a side came to being broadcast.  Of its pairings, the one that came nearest counts. */
typedef enum BhjVerdict
{
	BHJ_SIDE_UNSEEN,	/* core did not call the join hook */
	BHJ_SIDE_REFUSED,	/* the join cannot be a broadcast: see "refusal" */
	BHJ_SIDE_FORBIDDEN, /* by a hint */
	BHJ_SIDE_DECLINED,	/* for its size, or because of a setting: see "refusal" */
	BHJ_SIDE_POSSIBLE,	/* but another plan was chosen */
	BHJ_SIDE_BROADCAST
} BhjVerdict;

/* A relation that is joined to another, or a join that is itself broadcast. */
typedef struct BhjCandidate
{
	PlannerInfo *root;
	RelOptInfo *rel;
	BhjVerdict verdict;
	const char *refusal;
	BhjDemand demand;
	const BhjHint *hint; /* the one that forbids its broadcast, or asks for another method */
	bool among_hints;	 /* some hint was followed at its query level */
	bool is_kept;		 /* it is the outer side of a semi or anti join */
	bool is_not_in;		 /* it is the subquery of a NOT IN */
	BhjEstimate estimate;
	BhjSideNotes notes;
	Relids probe_relids; /* if it is broadcast, the other side */
} BhjCandidate;

typedef struct BhjSurvey
{
	MemoryContext memory;
	List *candidates;
} BhjSurvey;

extern BhjSurvey *bhj_survey_create(void);
extern void bhj_survey_pairing(BhjSurvey *survey, BhjSteering *steering,
							   const BhjJoinRequest *request);
extern void bhj_survey_level(BhjSurvey *survey, BhjHintSet *hints, PlannerInfo *root);
extern void bhj_survey_broadcast(BhjSurvey *survey, const BhjJoinPath *path);
extern void bhj_survey_adopt_not_in(BhjSurvey *survey, const BhjSurvey *discarded, bool is_guard);
extern List *bhj_survey_finish(BhjSurvey *survey);

#endif
