/*
 * rows.h
 *	  Rows being collected in private memory, already in packed columns.
 */
#ifndef BHJ_ROWS_H
#define BHJ_ROWS_H

#include "batch/keymap.h"
#include "table/column.h"

#define BHJ_MAX_ROWS (BHJ_MAX_KEYS >> 2)

/* Roughly what a dictionary's map takes for each entry. */
#define BHJ_ENTRY_MAP_BYTES 16

/* What a table holds.  The key columns come first, and are never null. */
typedef struct BhjTableSpec
{
	int ncolumns;
	BhjType *types;
	int nkeys;
	BhjKey *keys;
	bool *is_output; /* by column: is it read for anything but comparing keys? */
	bool distinct;	 /* one row for each key is enough */
	bool flatten;	 /* readers cannot follow TOAST pointers */
} BhjTableSpec;

typedef struct BhjBuffer
{
	char *data;
	Size size;
	Size capacity;
} BhjBuffer;

/* A column that grows.  Each row has a number: its value, heap offset or dictionary entry. */
typedef struct BhjColumnBuilder
{
	BhjType type;
	MemoryContext memory;
	BhjBuffer codes; /* the numbers, less base */
	int width;
	uint64 base;
	int64 min; /* above max while there is no number */
	int64 max;
	BhjBuffer nulls; /* empty until the first */
	BhjBuffer heap;
	bool has_dictionary;
	BhjBuffer offsets;
	BhjKeyMap entries;
} BhjColumnBuilder;

typedef struct BhjRows
{
	const BhjTableSpec *spec;
	MemoryContext memory;
	uint32 count;
	bool saw_null_key; /* for the collector to set: NOT IN must know of the rows it drops */
	BhjColumnBuilder *columns;
} BhjRows;

extern BhjRows *bhj_rows_create(const BhjTableSpec *spec, bool dictionaries);
extern void bhj_rows_destroy(BhjRows *rows);
extern void bhj_rows_append(BhjRows *rows, const BhjVector *vectors, BhjSelection *selection,
							Size room);
extern Size bhj_rows_bytes(const BhjRows *rows);
extern bool bhj_rows_exceed(const BhjRows *rows, Size limit);
extern BhjPackedColumn *bhj_rows_columns(const BhjRows *rows);
extern void bhj_rows_recode(const BhjColumnBuilder *column, uint32 count, const uint32 *places,
							void *codes, int width, uint64 base);

#endif
