/*
 * batch_source.h
 *	  Tells which paths will give batches to a bhj parent.
 */
#ifndef BHJ_BATCH_SOURCE_H
#define BHJ_BATCH_SOURCE_H

#include "nodes/pathnodes.h"

extern bool bhj_is_heap_scan(PlannerInfo *root, Index relid);
extern bool bhj_is_plain_branch(PlannerInfo *root, const RelOptInfo *rel);
extern const Path *bhj_batch_source(PlannerInfo **root, const Path *path);

#endif
