/*
 * collect.h
 *	  Collects a variable's rows, from its heap or from a query.
 */
#ifndef BHJ_COLLECT_H
#define BHJ_COLLECT_H

#include "executor/spi.h"

#include "variable/catalog.h"

/* Both skip the rows that have a null key, and return false past bhj.max_broadcast_size. */
extern bool bhj_collect_heap(BhjRows *rows, const BhjVariable *variable, Snapshot snapshot);
extern bool bhj_collect_query(BhjRows *rows, SPIPlanPtr plan, const char *name);

extern void bhj_report_variable_too_large(const char *name);

#endif
