/*
 * children.h
 *	  The inputs of a path or of a plan, for which core has no walker.
 */
#ifndef BHJ_CHILDREN_H
#define BHJ_CHILDREN_H

#include "nodes/pathnodes.h"
#include "nodes/plannodes.h"

extern List *bhj_path_children(Path *path);
extern List *bhj_plan_children(const Plan *plan);

#endif
