/*
 * broadcast.c
 *	  The SQL functions that make, replace, unload and remove broadcast variables.
 *
 * They run ordinary commands as the caller.  The query's rows are collected before anything is
 * changed, so it may read the variable that it replaces.  Old rows are deleted, not truncated, so
 * that readers are not blocked and older snapshots go on seeing them.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/tablecmds.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "table/reader.h"
#include "variable/collect.h"
#include "variable/variable.h"

#define KEY_TRIGGER "bhj_keys"
#define STAGED_ROWS "bhj_staged_rows"

typedef struct Broadcast
{
	const char *name;	   /* for messages */
	const char *qualified; /* for commands */
	TupleDesc desc;		   /* of the query */
	int nkeys;
	AttrNumber *keys;
	Tuplestorestate *rows;
	uint32 nrows;
} Broadcast;

PG_FUNCTION_INFO_V1(bhj_broadcast);
PG_FUNCTION_INFO_V1(bhj_unpersist);
PG_FUNCTION_INFO_V1(bhj_destroy);

static void
run(const char *command)
{
	int result = SPI_execute(command, false, 0);

	if (result < 0)
		elog(ERROR, "SPI_execute failed: %s", SPI_result_code_string(result));
}

static void
require_argument(FunctionCallInfo fcinfo, int index, const char *name)
{
	if (PG_ARGISNULL(index))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null", name));
}

static RangeVar *
name_argument(FunctionCallInfo fcinfo)
{
	require_argument(fcinfo, 0, "name");
	return bhj_parse_variable_name(text_to_cstring(PG_GETARG_TEXT_PP(0)));
}

static BhjVariable *
open_own_variable(const RangeVar *name, LOCKMODE lockmode)
{
	Oid relation = RangeVarGetRelidExtended(name, lockmode, 0, RangeVarCallbackOwnsRelation, NULL);

	return bhj_variable_require(relation_open(relation, NoLock));
}

static void
refuse_statement(const char *detail)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("a broadcast variable must be made from one read-only query"),
			errdetail_internal("%s", detail), errhint("Pass a single SELECT, TABLE or VALUES."));
}

static bool
locks_rows(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return ((Query *) node)->rowMarks != NIL ||
			   query_tree_walker((Query *) node, locks_rows, context, 0);
	return expression_tree_walker(node, locks_rows, context);
}

static SPIPlanPtr
prepare_query(const char *query, TupleDesc *desc)
{
	SPIPlanPtr plan = SPI_prepare_cursor(query, 0, NULL, CURSOR_OPT_PARALLEL_OK);
	List *statements = SPI_plan_get_plan_sources(plan);
	CachedPlanSource *source;
	Query *parsed;

	if (list_length(statements) != 1)
		refuse_statement(psprintf("The text has %d statements.", list_length(statements)));
	source = linitial(statements);
	if (!IsA(source->raw_parse_tree->stmt, SelectStmt))
		refuse_statement(psprintf("The statement is %s.", GetCommandTagName(source->commandTag)));

	parsed = linitial_node(Query, source->query_list);
	if (parsed->commandType != CMD_SELECT)
		refuse_statement("The query has an INTO clause.");
	if (parsed->hasModifyingCTE)
		refuse_statement("The query has a data-modifying statement in WITH.");
	if (locks_rows((Node *) parsed, NULL))
		refuse_statement("The query locks rows.");

	*desc = CreateTupleDescCopy(source->resultDesc);
	return plan;
}

static void
find_keys(Broadcast *broadcast, ArrayType *array)
{
	Datum *names;
	bool *nulls;

	deconstruct_array(array, TEXTOID, -1, false, TYPALIGN_INT, &names, &nulls, &broadcast->nkeys);
	if (broadcast->nkeys == 0 || array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keys must be one or more column names"),
				errhint("Write them as an array, such as '{id}'."));

	broadcast->keys = palloc(broadcast->nkeys * sizeof(AttrNumber));
	for (int i = 0; i < broadcast->nkeys; i++)
	{
		const char *name = TextDatumGetCString(names[i]);

		broadcast->keys[i] = bhj_find_attribute(broadcast->desc, name, broadcast->name);
		for (int earlier = 0; earlier < i; earlier++)
		{
			if (broadcast->keys[earlier] == broadcast->keys[i])
				ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("key \"%s\" specified more than once", name),
						errhint("List each key column once."));
		}
	}

	/* This refuses a key that cannot be hashed. */
	bhj_variable_spec(broadcast->desc, broadcast->keys, broadcast->nkeys, broadcast->nkeys);
}

static void
check_column_names(TupleDesc desc)
{
	for (int i = 0; i < desc->natts; i++)
	{
		const char *name = NameStr(TupleDescAttr(desc, i)->attname);

		if (SPI_fnumber(desc, name) != i + 1)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column \"%s\" specified more than once", name),
					errhint("Give each column of the query its own name with AS."));
	}
}

static Tuplestorestate *
unpack_rows(BhjRows *rows, TupleDesc desc)
{
	Tuplestorestate *store = tuplestore_begin_heap(false, false, work_mem);
	BhjReader *reader = bhj_reader_create(desc->natts);
	Datum *values = palloc(desc->natts * sizeof(Datum));
	bool *nulls = palloc(desc->natts * sizeof(bool));
	BhjBatch *batch;

	bhj_reader_start_columns(reader, bhj_rows_columns(rows), rows->count);
	while ((batch = bhj_reader_next(reader)) != NULL)
	{
		BhjVector *vectors = bhj_reader_vectors(reader);

		bhj_foreach_row(row, batch->selection)
		{
			for (int i = 0; i < desc->natts; i++)
			{
				values[i] = vectors[i].values[row];
				nulls[i] = bhj_is_null(vectors[i], row);
			}
			tuplestore_putvalues(store, desc, values, nulls);
		}
	}
	return store;
}

/* Rows are packed as they come, so that a result over the cap is stopped as it passes it. */
static void
stage_rows(Broadcast *broadcast, SPIPlanPtr plan)
{
	TupleDesc desc = broadcast->desc;
	BhjRows *rows = bhj_rows_create(bhj_variable_spec(desc, NULL, desc->natts, 0), true);
	bool was_read_only = XactReadOnly;
	int nest_level = NewGUCNestLevel();

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());

	/* The functions that the query calls must not write either.  A nest level cannot set this. */
	XactReadOnly = true;
	PG_TRY();
	{
		if (!bhj_collect_query(rows, plan, broadcast->name))
			bhj_report_variable_too_large(broadcast->name);
	}
	PG_FINALLY();
	{
		XactReadOnly = was_read_only;
	}
	PG_END_TRY();
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);

	broadcast->rows = unpack_rows(rows, desc);
	broadcast->nrows = rows->count;
	bhj_rows_destroy(rows);
}

static const char *
column_name(Form_pg_attribute column)
{
	return quote_identifier(pstrdup(NameStr(column->attname)));
}

static char *
column_type(Form_pg_attribute column)
{
	char *type = format_type_extended(column->atttypid, column->atttypmod,
									  FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY);

	if (!OidIsValid(column->attcollation))
		return type;
	return psprintf("%s COLLATE %s", type, generate_collation_name(column->attcollation));
}

/* Lists the given attributes, or with NULL, the first ones. */
static char *
column_list(TupleDesc desc, const AttrNumber *attributes, int count, bool with_types)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, attributes ? attributes[i] - 1 : i);

		appendStringInfo(&list, "%s%s %s", i > 0 ? ", " : "", column_name(column),
						 with_types ? column_type(column) : "");
	}
	return list.data;
}

/* The clauses of ALTER TABLE that turn the old columns into the new, each after a comma. */
static char *
column_changes(TupleDesc old, TupleDesc new)
{
	StringInfoData changes;

	initStringInfo(&changes);
	for (int i = 0; i < new->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(new, i);
		int kept = SPI_fnumber(old, NameStr(column->attname));

		if (kept <= 0)
			appendStringInfo(&changes, ", ADD %s %s", column_name(column), column_type(column));
		else if (strcmp(column_type(TupleDescAttr(old, kept - 1)), column_type(column)) != 0)
			appendStringInfo(&changes, ", ALTER %s TYPE %s USING NULL", column_name(column),
							 column_type(column));
	}
	for (int i = 0; i < old->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(old, i);

		if (!column->attisdropped && SPI_fnumber(new, NameStr(column->attname)) <= 0)
			appendStringInfo(&changes, ", DROP %s", column_name(column));
	}
	return changes.data;
}

/* Disables the guards, deletes the rows, and gives the table the query's columns. */
static void
empty_variable(const Broadcast *broadcast, const BhjVariable *variable)
{
	Relation relation = variable->relation;
	TupleDesc desc = RelationGetDescr(relation);
	const char *table = broadcast->qualified;
	const char *changes = column_changes(desc, broadcast->desc);
	bool same_keys =
		strcmp(column_list(desc, variable->attributes, variable->nkeys, false),
			   column_list(broadcast->desc, broadcast->keys, broadcast->nkeys, false)) == 0;
	TriggerDesc *triggers = CopyTriggerDesc(relation->trigdesc);

	/* ALTER TABLE refuses a table that is open. */
	relation_close(relation, NoLock);

	for (int i = 0; i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgfoid == variable->guard)
			run(psprintf("ALTER TABLE %s DISABLE TRIGGER %s", table,
						 quote_identifier(triggers->triggers[i].tgname)));
	}
	run(psprintf("DELETE FROM ONLY %s", table));

	/* This takes the lock that keeps readers out while the keys or columns change. */
	if (!same_keys || changes[0] != '\0' || strcmp(variable->key_trigger, KEY_TRIGGER) != 0)
		run(psprintf("DROP TRIGGER %s ON %s", quote_identifier(variable->key_trigger), table));
	if (changes[0] != '\0')
		run(psprintf("ALTER TABLE %s %s", table, changes + 1));
}

/* Without a replica identity, a publication of all tables would forbid replacing the rows. */
static void
create_table(const Broadcast *broadcast)
{
	run(psprintf("CREATE TABLE %s (%s) USING heap", broadcast->qualified,
				 column_list(broadcast->desc, NULL, broadcast->desc->natts, true)));
	run(psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", broadcast->qualified));
}

static void
insert_rows(const Broadcast *broadcast)
{
	EphemeralNamedRelationData staged = {
		.md = {.name = STAGED_ROWS,
			   .tupdesc = broadcast->desc,
			   .enrtype = ENR_NAMED_TUPLESTORE,
			   .enrtuples = broadcast->nrows},
		.reldata = broadcast->rows,
	};

	SPI_register_relation(&staged);
	run(psprintf("INSERT INTO %s (%s) TABLE " STAGED_ROWS, broadcast->qualified,
				 column_list(broadcast->desc, NULL, broadcast->desc->natts, false)));
	SPI_unregister_relation(STAGED_ROWS);
	tuplestore_end(broadcast->rows);
}

static void
add_guard(const Broadcast *broadcast, const char *name, const char *events, const char *level,
		  const char *argument)
{
	run(psprintf("CREATE OR REPLACE TRIGGER %s BEFORE %s ON %s FOR EACH %s "
				 "EXECUTE FUNCTION bhj.read_only(%s)",
				 name, events, broadcast->qualified, level, argument));
	run(psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", broadcast->qualified, name));
}

/* See catalog.c.  The view bhj.variables takes the number of rows from the key trigger. */
static void
add_guards(const Broadcast *broadcast)
{
	const char *keys = column_list(broadcast->desc, broadcast->keys, broadcast->nkeys, false);

	add_guard(broadcast, "bhj_read_only", "INSERT OR UPDATE OR DELETE OR TRUNCATE", "STATEMENT",
			  "");
	add_guard(broadcast, "bhj_read_only_rows", "INSERT OR UPDATE OR DELETE", "ROW", "");
	add_guard(broadcast, KEY_TRIGGER, psprintf("UPDATE OF %s", keys), "STATEMENT",
			  psprintf("%u", broadcast->nrows));
}

static void
fill_variable(const Broadcast *broadcast, const BhjVariable *old)
{
	Oid user;
	int context;

	/* The owner replaces all rows, even if row security is forced on the owner's queries. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, context | SECURITY_NOFORCE_RLS);
	if (old != NULL)
		empty_variable(broadcast, old);
	else
		create_table(broadcast);
	insert_rows(broadcast);
	SetUserIdAndSecContext(user, context);

	add_guards(broadcast);
	run(psprintf("ANALYZE %s", broadcast->qualified));
}

/* Only with its index is the variable's size known. */
static void
build_variable(const RangeVar *name)
{
	Relation relation = relation_openrv(name, AccessShareLock);

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	if (!bhj_variable_preload(bhj_variable_require(relation), GetActiveSnapshot()))
		bhj_report_variable_too_large(name->relname);
	PopActiveSnapshot();
	relation_close(relation, NoLock);
}

/*
 * Qualifies the name, and returns the variable that is to be replaced, if any.  As with CREATE OR
 * REPLACE VIEW, an unqualified name means the schema in which a new one would be made.
 */
static BhjVariable *
claim_name(RangeVar *name, bool replace)
{
	Oid schema = RangeVarGetAndCheckCreationNamespace(name, NoLock, NULL);
	BhjVariable *old;
	BhjVersion version;

	if (name->relpersistence == RELPERSISTENCE_TEMP)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("broadcast variables cannot be temporary"),
				errhint("Name a schema that other connections can read."));
	name->schemaname = get_namespace_name(schema);

	/* Two calls that make the same name take turns, as those that replace it do. */
	LockDatabaseObject(RelationRelationId, schema,
					   (uint16) (string_hash(name->relname, NAMEDATALEN) | 1), ExclusiveLock);
	if (!OidIsValid(get_relname_relid(name->relname, schema)))
		return NULL;
	if (!replace)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists", name->relname),
				errhint("Choose another name, or if it is a broadcast variable, pass "
						"replace => true."));

	/* Rows that the snapshot cannot see would not be deleted. */
	old = open_own_variable(name, ShareRowExclusiveLock);
	PushActiveSnapshot(GetTransactionSnapshot());
	version = bhj_variable_version(old, GetActiveSnapshot());
	PopActiveSnapshot();
	if (!version.visible || version.outdated)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent update of broadcast "
					   "variable \"%s\"",
					   name->relname));
	return old;
}

Datum
bhj_broadcast(PG_FUNCTION_ARGS)
{
	RangeVar *name = name_argument(fcinfo);
	Broadcast broadcast = {.name = name->relname};
	BhjVariable *old;
	SPIPlanPtr plan;

	require_argument(fcinfo, 1, "query");
	require_argument(fcinfo, 2, "keys");
	require_argument(fcinfo, 3, "replace");
	PreventCommandIfReadOnly("bhj.broadcast()");

	SPI_connect();
	old = claim_name(name, PG_GETARG_BOOL(3));
	broadcast.qualified = quote_qualified_identifier(name->schemaname, name->relname);
	plan = prepare_query(text_to_cstring(PG_GETARG_TEXT_PP(1)), &broadcast.desc);
	check_column_names(broadcast.desc);
	find_keys(&broadcast, PG_GETARG_ARRAYTYPE_P(2));
	stage_rows(&broadcast, plan);
	fill_variable(&broadcast, old);
	build_variable(name);
	SPI_finish();

	PG_RETURN_INT64(broadcast.nrows);
}

Datum
bhj_unpersist(PG_FUNCTION_ARGS)
{
	Relation relation = open_own_variable(name_argument(fcinfo), AccessShareLock)->relation;

	bhj_variable_unload(RelationGetRelid(relation));
	relation_close(relation, AccessShareLock);
	PG_RETURN_VOID();
}

Datum
bhj_destroy(PG_FUNCTION_ARGS)
{
	RangeVar *name = name_argument(fcinfo);
	Relation relation;

	PreventCommandIfReadOnly("bhj.destroy()");
	relation = open_own_variable(name, AccessExclusiveLock)->relation;
	name->schemaname = get_namespace_name(RelationGetNamespace(relation));
	relation_close(relation, NoLock);

	SPI_connect();
	run(psprintf("DROP TABLE %s", quote_qualified_identifier(name->schemaname, name->relname)));
	SPI_finish();
	PG_RETURN_VOID();
}
