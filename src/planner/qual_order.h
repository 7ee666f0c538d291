/*
 * qual_order.h
 *	  Puts a node's conditions in the order in which core would test them.
 */
#ifndef BHJ_QUAL_ORDER_H
#define BHJ_QUAL_ORDER_H

#include "nodes/pathnodes.h"

extern List *bhj_order_quals(PlannerInfo *root, List *quals);

#endif
