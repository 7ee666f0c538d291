/*
 * join_path.h
 *	  Asks for the broadcast paths of one pairing of relations.
 */
#ifndef BHJ_JOIN_PATH_H
#define BHJ_JOIN_PATH_H

#include "nodes/pathnodes.h"

/* Why a broadcast is being considered. */
typedef enum BhjDemand
{
	BHJ_BY_COST, /* only within the threshold, and if it may win */
	BHJ_FORCED,	 /* bhj.force: wherever it is legal */
	BHJ_HINTED	 /* wherever it is legal, up to bhj.max_broadcast_size */
} BhjDemand;

/* The arguments of set_join_pathlist_hook.  The inner side is the one to broadcast. */
typedef struct BhjJoinRequest
{
	PlannerInfo *root;
	RelOptInfo *joinrel;
	RelOptInfo *outerrel;
	RelOptInfo *innerrel;
	JoinType jointype;
	JoinPathExtraData *extra;
	BhjDemand demand;
} BhjJoinRequest;

/* CustomPaths that the caller may add to the join relation.  Either may be NULL. */
typedef struct BhjJoinOffer
{
	Path *serial;
	Path *partial;
	const char *refusal; /* if both are: why, as a lower-case phrase */
} BhjJoinOffer;

#define BHJ_KEPT_REFUSAL "the join must keep that side's rows"
#define BHJ_MEMORY_REFUSAL "building it would take more memory than the run-time limit"

extern BhjJoinOffer bhj_join_paths(const BhjJoinRequest *request);
extern bool bhj_is_join_path(const Path *path);

#endif
