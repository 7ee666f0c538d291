/*
 * catalog.h
 *	  What makes a table a broadcast variable, and which contents a snapshot sees in it.
 */
#ifndef BHJ_CATALOG_H
#define BHJ_CATALOG_H

#include "nodes/primnodes.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

#include "table/rows.h"

typedef struct BhjVariable
{
	Relation relation; /* open and locked by the caller */
	int nkeys;
	int ncolumns;
	AttrNumber *attributes; /* for each column of the built table: the keys, then the others */

	Oid guard; /* the function bhj.read_only() */
	const char *key_trigger;
	bool is_plain; /* is it a logged heap, all of whose columns are stored? */
} BhjVariable;

/* A variable's contents, as one snapshot sees them. */
typedef struct BhjVersion
{
	uint64 id;		  /* snapshots that find the same id see the same rows */
	bool visible;	  /* does the snapshot see the table as it now is on disk? */
	bool guarded;	  /* ... and see that nothing can write to it?  If not, id means nothing */
	bool uncommitted; /* made by this transaction */
	bool changing;	  /* something that the snapshot does not see has begun to replace it */
	bool outdated;	  /* ... and has finished */
} BhjVersion;

extern BhjVariable *bhj_variable_describe(Relation relation);
extern BhjVariable *bhj_variable_require(Relation relation);
extern BhjVersion bhj_variable_version(const BhjVariable *variable, Snapshot snapshot);
extern BhjTableSpec *bhj_variable_spec(TupleDesc desc, const AttrNumber *attributes, int ncolumns,
									   int nkeys);

extern Oid bhj_key_operator(Oid type);
extern RangeVar *bhj_parse_variable_name(const char *name);
extern AttrNumber bhj_find_attribute(TupleDesc desc, const char *name, const char *variable);

static inline Form_pg_attribute
bhj_variable_attribute(const BhjVariable *variable, int column)
{
	return TupleDescAttr(RelationGetDescr(variable->relation), variable->attributes[column] - 1);
}

/* Where the built table has an attribute that is not dropped. */
static inline int
bhj_variable_column(const BhjVariable *variable, AttrNumber attribute)
{
	int column = 0;

	while (variable->attributes[column] != attribute)
		column++;
	return column;
}

#endif
