/*
 * cursor.h
 *	  What a cursor can do only if its plan has the right shape.
 */
#ifndef BHJ_CURSOR_H
#define BHJ_CURSOR_H

#include "nodes/plannodes.h"

extern bool bhj_cursor_may_scroll(int cursor_options);
extern bool bhj_cursor_is_updatable(int cursor_options, const PlannedStmt *stmt);

#endif
