/*
 * load.h
 *	  Gets a variable's table from shared memory, from blocks or by building it.
 */
#ifndef BHJ_LOAD_H
#define BHJ_LOAD_H

#include "table/table.h"
#include "variable/catalog.h"
#include "variable/directory.h"

typedef struct BhjLoad
{
	const BhjVariable *variable;
	Snapshot snapshot;
	BhjVersion version;
	BhjEntryKey key;

	/* The result, if it is within bhj.max_broadcast_size: a segment or palloc'd bytes. */
	dsm_segment *segment;
	void *bytes;
	BhjEntry *entry; /* NULL if the directory has none */
} BhjLoad;

extern void bhj_load_variable(BhjLoad *load, void (*evicted)(void));
extern void bhj_trim_cache(void);
extern Size bhj_cache_capacity(void);

#endif
