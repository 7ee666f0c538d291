/*
 * hint.h
 *	  Spark's join hints, from a statement's text to the relations that they name.
 */
#ifndef BHJ_HINT_H
#define BHJ_HINT_H

#include "nodes/pathnodes.h"

#define BHJ_HINT_OPENER "/*+"

/* In order of priority.  All but the last ask for a join method. */
typedef enum BhjHintKind
{
	BHJ_HINT_BROADCAST,
	BHJ_HINT_MERGE,
	BHJ_HINT_HASH,
	BHJ_HINT_NESTED_LOOP,
	BHJ_HINT_NO_BROADCAST
} BhjHintKind;

#define BHJ_JOIN_METHODS BHJ_HINT_NO_BROADCAST

/* How far a hint got.  If it names several relations, the one that got furthest counts. */
typedef enum BhjHintProgress
{
	BHJ_HINT_UNMATCHED, /* it names nothing */
	BHJ_HINT_MATCHED,	/* it names a relation */
	BHJ_HINT_JOINED,	/* ... that is joined to another */
	BHJ_HINT_PAIRED,	/* ... and was seen as one side of a join */
	BHJ_HINT_REFUSED,	/* ... which cannot use the method: see "refusal" */
	BHJ_HINT_POSSIBLE,	/* ... which can use the method */
	BHJ_HINT_FOLLOWED	/* ... and does so in the plan */
} BhjHintProgress;

/* A hint with one name: BROADCAST(a, b) makes two. */
typedef struct BhjHint
{
	BhjHintKind kind;
	bool from_setting; /* from bhj.hints rather than a comment */
	char *schema;	   /* or NULL */
	char *name;
	char *label; /* for messages: BROADCAST(a) */
	BhjHintProgress progress;
	const char *refusal;
} BhjHint;

/* Text that is not a hint. */
typedef struct BhjMalformedHint
{
	bool from_setting;
	char *text;
	const char *reason; /* a sentence */
} BhjMalformedHint;

/* The hints of one statement. */
typedef struct BhjHintSet
{
	List *hints;		   /* of BhjHint */
	List *malformed;	   /* of BhjMalformedHint */
	bool joins_user_table; /* is this more than a catalog query or a scan? */
	List *targets;		   /* private to resolve.c */
	List *memberships;	   /* likewise */
} BhjHintSet;

/* What a hint names at one query level: several relations for a flattened view or subquery. */
typedef struct BhjHintedSide
{
	BhjHint *hint;
	Relids relids; /* base relations only */
} BhjHintedSide;

/* A utility statement and its place in the query string; zeroes for none. */
typedef struct BhjUtilityCall
{
	NodeTag tag;
	const char *query_string;
	int location;
	int length;
} BhjUtilityCall;

static inline void
bhj_advance_hint(BhjHint *hint, BhjHintProgress progress)
{
	hint->progress = Max(hint->progress, progress);
}

/* comment.c */
extern List *bhj_find_hint_comments(const Query *query, const char *query_string,
									const BhjUtilityCall *utility);
extern const char *bhj_skip_comment(const char *text);

/* parse.c */
extern void bhj_parse_hints(BhjHintSet *set, const char *text, bool from_setting);

/* resolve.c */
extern BhjHintSet *bhj_resolve_hints(Query *query, List *comments);
extern List *bhj_find_hinted_sides(BhjHintSet *set, PlannerInfo *root);

/* report.c */
extern bool bhj_has_broadcast_hint(const BhjHintSet *set);
extern int bhj_count_followed_hints(const BhjHintSet *set);
extern void bhj_adopt_refusals(BhjHintSet *set, const BhjHintSet *discarded);
extern void bhj_report_hints(const BhjHintSet *set, const char *query_string,
							 const BhjUtilityCall *utility);

#endif
