/*
 * side_notes.h
 *	  Notes, for bhj.advise(), what a side reads and how its estimate could be improved.
 */
#ifndef BHJ_SIDE_NOTES_H
#define BHJ_SIDE_NOTES_H

#include "lib/stringinfo.h"
#include "nodes/pathnodes.h"

typedef struct BhjSideNotes
{
	char *relation;
	int64 disk_bytes; /* -1 if it reads no local table */
	char *hint;		  /* that would broadcast it; NULL for a join */
	char *advice;	  /* sentences, if any */
} BhjSideNotes;

extern BhjSideNotes bhj_take_side_notes(PlannerInfo *root, RelOptInfo *rel);
extern char *bhj_table_name(Oid relid);
extern void bhj_say(StringInfo text, const char *format, ...) pg_attribute_printf(2, 3);

#endif
