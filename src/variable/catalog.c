/*
 * catalog.c
 *	  What makes a table a broadcast variable, and which contents a snapshot sees in it.
 *
 * A variable is a table with three triggers on bhj.read_only().  Two refuse every write, one for
 * each statement and one for each row, since writes through a parent table or by logical
 * replication fire only the second.  The third is "UPDATE OF" the keys, so that core tracks those
 * through renames and dumps.
 *
 * Enabling a trigger waits for all writers.  So snapshots that see the same versions of the enabled
 * triggers' catalog rows see the same rows in the table, and those versions can name its contents.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

#include "runtime/installed.h"
#include "variable/catalog.h"

#define ROW_EVENTS (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)
#define ROW_GUARD (TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_ROW | ROW_EVENTS)
#define STATEMENT_GUARD (TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_TRUNCATE | ROW_EVENTS)

PG_FUNCTION_INFO_V1(bhj_read_only);

Datum
bhj_read_only(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("function \"bhj.read_only\" was not called by trigger manager"));

	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot change broadcast variable \"%s\"",
				   RelationGetRelationName(((TriggerData *) fcinfo->context)->tg_relation)),
			errhint("Call bhj.broadcast with replace => true to give it new contents."));
	PG_RETURN_NULL();
}

static Oid
guard_function(void)
{
	oidvector *no_arguments = buildoidvector(NULL, 0);

	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum("read_only"),
						   PointerGetDatum(no_arguments),
						   ObjectIdGetDatum(get_namespace_oid(BHJ_EXTENSION_NAME, true)));
}

static bool
is_key(const Trigger *key_trigger, AttrNumber attribute)
{
	for (int i = 0; i < key_trigger->tgnattr; i++)
	{
		if (key_trigger->tgattr[i] == attribute)
			return true;
	}
	return false;
}

static BhjVariable *
describe(Relation relation, const Trigger *key_trigger)
{
	TupleDesc desc = RelationGetDescr(relation);
	BhjVariable *variable = palloc(sizeof(BhjVariable));

	*variable = (BhjVariable){
		.relation = relation,
		.nkeys = key_trigger->tgnattr,
		.ncolumns = key_trigger->tgnattr,
		.attributes = palloc(desc->natts * sizeof(AttrNumber)),
		.guard = key_trigger->tgfoid,
		.key_trigger = pstrdup(key_trigger->tgname),
		.is_plain = relation->rd_rel->relam == HEAP_TABLE_AM_OID && RelationIsPermanent(relation),
	};
	memcpy(variable->attributes, key_trigger->tgattr, variable->nkeys * sizeof(AttrNumber));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (attribute->attisdropped)
			continue;
		if (!is_key(key_trigger, attribute->attnum))
			variable->attributes[variable->ncolumns++] = attribute->attnum;
		if (attribute->attgenerated && attribute->attgenerated != ATTRIBUTE_GENERATED_STORED)
			variable->is_plain = false;
	}
	return variable;
}

/* Returns NULL if the relation is not a variable. */
BhjVariable *
bhj_variable_describe(Relation relation)
{
	TriggerDesc *triggers = relation->trigdesc;
	Oid guard;

	if (triggers == NULL || !triggers->trig_truncate_before_statement ||
		relation->rd_rel->relkind != RELKIND_RELATION)
		return NULL;

	/* This look-up may rebuild the relation's triggers. */
	guard = guard_function();
	triggers = relation->trigdesc;
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgfoid == guard && triggers->triggers[i].tgnattr > 0)
			return describe(relation, &triggers->triggers[i]);
	}
	return NULL;
}

BhjVariable *
bhj_variable_require(Relation relation)
{
	BhjVariable *variable = bhj_variable_describe(relation);

	if (variable == NULL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a broadcast variable", RelationGetRelationName(relation)),
				errhint("The view bhj.variables lists those that bhj.broadcast has made."));
	return variable;
}

/* Makes the version depend on this version of a catalog row. */
static void
add_row(BhjVersion *version, HeapTuple tuple)
{
	TransactionId xmin = HeapTupleHeaderGetRawXmin(tuple->t_data);

	version->id = hash_bytes_extended((unsigned char *) &tuple->t_self, sizeof(ItemPointerData),
									  hash_bytes_uint32_extended(xmin, version->id));
	version->uncommitted |=
		TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data));
}

static void
note_successor(BhjVersion *version, HeapTupleHeader row)
{
	TransactionId xmax;

	if ((row->t_infomask & HEAP_XMAX_INVALID) || HEAP_XMAX_IS_LOCKED_ONLY(row->t_infomask))
		return;
	xmax = HeapTupleHeaderGetUpdateXid(row);
	version->changing = true;
	version->outdated |= TransactionIdIsCurrentTransactionId(xmax) || TransactionIdDidCommit(xmax);
}

/* Calls visit for the rows of a catalog that the snapshot sees about the variable. */
static int
scan_catalog(Oid catalog, Oid index, AttrNumber column, const BhjVariable *variable,
			 Snapshot snapshot, int (*visit)(const BhjVariable *, HeapTuple, BhjVersion *),
			 BhjVersion *version)
{
	Relation relation = table_open(catalog, AccessShareLock);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	int found = 0;

	ScanKeyInit(&key, column, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(variable->relation)));
	scan = systable_beginscan(relation, index, true, snapshot, 1, &key);
	while ((tuple = systable_getnext(scan)) != NULL)
		found |= visit(variable, tuple, version);
	systable_endscan(scan);
	table_close(relation, AccessShareLock);
	return found;
}

/* A snapshot from before a rewrite of the table may not see the rewritten rows. */
static int
has_current_file(const BhjVariable *variable, HeapTuple tuple, BhjVersion *version)
{
	return ((Form_pg_class) GETSTRUCT(tuple))->relfilenode ==
		   variable->relation->rd_rel->relfilenode;
}

/* Returns the trigger's type if it is a working guard. */
static int
guarded_events(const BhjVariable *variable, HeapTuple tuple, BhjVersion *version)
{
	Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

	if (trigger->tgfoid != variable->guard)
		return 0;
	add_row(version, tuple);
	note_successor(version, tuple->t_data);

	if (trigger->tgenabled != TRIGGER_FIRES_ALWAYS || trigger->tgattr.dim1 > 0 ||
		!heap_attisnull(tuple, Anum_pg_trigger_tgqual, NULL))
		return 0;
	return trigger->tgtype == ROW_GUARD || trigger->tgtype == STATEMENT_GUARD ? trigger->tgtype : 0;
}

/* A row type's fields can change without touching the table, and decide how its values hash. */
static void
add_key_type(BhjVersion *version, Oid type)
{
	TupleDesc desc;

	check_stack_depth();
	type = getBaseType(type);
	if (type < FirstNormalObjectId)
		return;

	if (type_is_array(type))
		add_key_type(version, get_element_type(type));
	else if (type_is_range(type))
		add_key_type(version, get_range_subtype(type));
	else if (type_is_multirange(type))
		add_key_type(version, get_multirange_range(type));
	if (!type_is_rowtype(type))
		return;

	desc = lookup_rowtype_tupdesc(type, -1);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);

		version->id = hash_bytes_uint32_extended(field->attisdropped, version->id);
		if (!field->attisdropped)
			add_key_type(version, field->atttypid);
	}
	ReleaseTupleDesc(desc);
}

BhjVersion
bhj_variable_version(const BhjVariable *variable, Snapshot snapshot)
{
	Relation relation = variable->relation;
	BhjVersion version = {0};

	version.id =
		hash_bytes_uint32_extended(variable->nkeys, (uint64) relation->rd_rel->relfilenode);
	version.visible = scan_catalog(RelationRelationId, ClassOidIndexId, Anum_pg_class_oid, variable,
								   snapshot, has_current_file, &version);
	version.guarded =
		scan_catalog(TriggerRelationId, TriggerRelidNameIndexId, Anum_pg_trigger_tgrelid, variable,
					 snapshot, guarded_events, &version) == (ROW_GUARD | TRIGGER_TYPE_TRUNCATE) &&
		version.visible;

	/* Every snapshot reads the rows with today's columns and their defaults. */
	for (int i = 0; i < variable->ncolumns; i++)
	{
		HeapTuple tuple = SearchSysCacheAttNum(RelationGetRelid(relation), variable->attributes[i]);

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for attribute %d of relation %u",
				 variable->attributes[i], RelationGetRelid(relation));
		add_row(&version, tuple);
		ReleaseSysCache(tuple);
	}
	for (int i = 0; i < variable->nkeys; i++)
		add_key_type(&version, bhj_variable_attribute(variable, i)->atttypid);

	/*
	 * This transaction's snapshot may be older than the writers that it waited for to enable a
	 * trigger.  It then sees other rows than those will who see it committed.
	 */
	if (version.uncommitted && IsolationUsesXactSnapshot())
		version.id = ~version.id;
	return version;
}

/* The equality by which keys of a type are found, or InvalidOid if it cannot be hashed. */
Oid
bhj_key_operator(Oid type)
{
	TypeCacheEntry *entry = lookup_type_cache(type, TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC);

	return OidIsValid(entry->hash_proc) ? entry->eq_opr : InvalidOid;
}

/* The table that holds the given attributes, of which the first are its keys. */
BhjTableSpec *
bhj_variable_spec(TupleDesc desc, const AttrNumber *attributes, int ncolumns, int nkeys)
{
	BhjTableSpec *spec = palloc(sizeof(BhjTableSpec));

	*spec = (BhjTableSpec){
		.ncolumns = ncolumns,
		.types = palloc(ncolumns * sizeof(BhjType)),
		.nkeys = nkeys,
		.keys = palloc(nkeys * sizeof(BhjKey)),
		.is_output = memset(palloc(ncolumns), true, ncolumns),
		.flatten = true,
	};
	for (int i = 0; i < ncolumns; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, attributes ? attributes[i] - 1 : i);

		spec->types[i] = bhj_type(attribute->atttypid);
		if (i < nkeys)
		{
			Oid equality = bhj_key_operator(attribute->atttypid);

			if (!OidIsValid(equality))
				ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
						errmsg("column \"%s\" cannot be a key of a broadcast variable",
							   NameStr(attribute->attname)),
						errdetail("Type %s has no default hash operator class.",
								  format_type_be(attribute->atttypid)),
						errhint("Cast it to a type that has one, such as text."));
			bhj_key_init_build(&spec->keys[i], equality, attribute->attcollation);
		}
	}
	return spec;
}

/* A variable's name is written as in SQL. */
RangeVar *
bhj_parse_variable_name(const char *name)
{
	List *parts;

	if (!SplitIdentifierString(pstrdup(name), '.', &parts) || parts == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("invalid name for a broadcast variable: \"%s\"", name),
				errhint("Write it as in SQL, in double quotes if it contains spaces."));
	return makeRangeVarFromNameList(textToQualifiedNameList(cstring_to_text(name)));
}

static AttrNumber
attribute_named(TupleDesc desc, const char *name)
{
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped &&
			namestrcmp(&TupleDescAttr(desc, i)->attname, name) == 0)
			return (AttrNumber) (i + 1);
	}
	return InvalidAttrNumber;
}

/* Takes a column's exact name, or else its name as it would be written in SQL. */
AttrNumber
bhj_find_attribute(TupleDesc desc, const char *name, const char *variable)
{
	AttrNumber found = attribute_named(desc, name);
	StringInfoData columns;
	List *names;

	if (found == InvalidAttrNumber && SplitIdentifierString(pstrdup(name), '.', &names) &&
		list_length(names) == 1)
		found = attribute_named(desc, linitial(names));
	if (found != InvalidAttrNumber)
		return found;

	initStringInfo(&columns);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			appendStringInfo(&columns, "%s%s", columns.len > 0 ? ", " : "",
							 quote_identifier(NameStr(TupleDescAttr(desc, i)->attname)));
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("column \"%s\" of broadcast variable \"%s\" does not exist", name, variable),
			columns.len > 0 ? errhint("Its columns are: %s.", columns.data) : 0);
}
