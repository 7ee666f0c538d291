/*
 * preload.c
 *	  Keeps bhj's entry in this database's session_preload_libraries.
 *
 * bhj.preload() adds or removes the entry, CREATE EXTENSION points out that it is needed, and
 * dropping the extension removes it, because a missing library makes every login fail.
 *
 * Each level of the setting replaces those below it: a role in a database, a role, a database,
 * all roles, the server.  A list of libraries here is a List of C strings.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_database.h"
#include "catalog/pg_db_role_setting.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc_tables.h"
#include "utils/rel.h"
#include "utils/varlena.h"

#include "compat.h"
#include "preload.h"
#include "runtime/installed.h"

#define SETTING "session_preload_libraries"
#define LIBRARY "bhj"

/* A value of the setting that applies to this database. */
typedef struct Level
{
	Oid role;		  /* invalid for all roles */
	bool in_database; /* set for this database, rather than for all */
	List *libraries;
} Level;

static object_access_hook_type previous_object_access_hook = NULL;

/* Whether this transaction has run the extension's script. */
static bool created = false;

PG_FUNCTION_INFO_V1(bhj_preload);

/* Splits a value as core does, which loads nothing from a malformed one. */
static List *
parse_libraries(const char *value)
{
	List *names;
	List *libraries = NIL;
	ListCell *cell;

	if (value == NULL || !SplitDirectoriesString(pstrdup(value), ',', &names))
		return NIL;
	foreach(cell, names)
		if (*(char *) lfirst(cell) != '\0')
			libraries = lappend(libraries, lfirst(cell));
	return libraries;
}

static List *
without_bhj(List *libraries)
{
	List *others = NIL;
	ListCell *cell;

	foreach(cell, libraries)
	{
		char *path = lfirst(cell);
		char *separator = last_dir_separator(path);
		char *file = separator != NULL ? separator + 1 : path;

		if (strcmp(file, LIBRARY) != 0 && strcmp(file, LIBRARY DLSUFFIX) != 0)
			others = lappend(others, path);
	}
	return others;
}

static bool
has_bhj(List *libraries)
{
	return list_length(without_bhj(libraries)) < list_length(libraries);
}

static char *
as_literals(List *libraries)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, libraries)
		appendStringInfo(&text, "%s%s", text.len > 0 ? ", " : "", quote_literal_cstr(lfirst(cell)));
	return text.data;
}

/* Returns our setting's value in an array of "name=value", or NULL. */
static char *
find_value(ArrayType *settings)
{
	ArrayIterator iterator = array_create_iterator(settings, 0, NULL);
	char *found = NULL;
	Datum setting;
	bool isnull;

	while (array_iterate(iterator, &setting, &isnull))
	{
		char *pair = isnull ? "" : TextDatumGetCString(setting);

		if (pg_strncasecmp(pair, SETTING "=", strlen(SETTING "=")) == 0)
			found = pair + strlen(SETTING "=");
	}
	array_free_iterator(iterator);
	return found;
}

static List *
read_levels(void)
{
	Relation catalog = table_open(DbRoleSettingRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *levels = NIL;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_db_role_setting row = (Form_pg_db_role_setting) GETSTRUCT(tuple);
		bool isnull;
		Datum settings = heap_getattr(tuple, Anum_pg_db_role_setting_setconfig,
									  RelationGetDescr(catalog), &isnull);
		char *value;
		Level *level;

		if (isnull || (OidIsValid(row->setdatabase) && row->setdatabase != MyDatabaseId) ||
			(value = find_value(DatumGetArrayTypeP(settings))) == NULL)
			continue;

		level = palloc(sizeof(Level));
		level->role = row->setrole;
		level->in_database = OidIsValid(row->setdatabase);
		level->libraries = parse_libraries(value);
		levels = lappend(levels, level);
	}

	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return levels;
}

static Level *
find_level(List *levels, Oid role, bool in_database)
{
	ListCell *cell;

	foreach(cell, levels)
	{
		Level *level = lfirst(cell);

		if (level->role == role && level->in_database == in_database)
			return level;
	}
	return NULL;
}

static List *
server_libraries(void)
{
	struct config_string *setting = (struct config_string *) bhj_find_setting(SETTING);
	ConfigVariable *head = NULL;
	ConfigVariable *tail = NULL;
	const char *value = NULL;

	if (setting->gen.reset_source < PGC_S_GLOBAL)
		return parse_libraries(setting->reset_val);

	/* This connection has overridden the server's value, and does not remember it. */
	ParseConfigFile(ConfigFileName, false, NULL, 0, 0, DEBUG1, &head, &tail);
	ParseConfigFile(PG_AUTOCONF_FILENAME, false, NULL, 0, 0, DEBUG1, &head, &tail);
	for (ConfigVariable *item = head; item != NULL; item = item->next)
		if (item->name != NULL && pg_strcasecmp(item->name, SETTING) == 0)
			value = item->value;
	return parse_libraries(value);
}

/* What this database would load if it had no value of its own. */
static List *
inherited_libraries(List *levels)
{
	Level *all_roles = find_level(levels, InvalidOid, false);

	return all_roles != NULL ? all_roles->libraries : server_libraries();
}

static List *
database_libraries(List *levels)
{
	Level *own = find_level(levels, InvalidOid, true);

	return own != NULL ? own->libraries : inherited_libraries(levels);
}

static bool
loaded_at_server_start(void)
{
	return has_bhj(parse_libraries(shared_preload_libraries_string));
}

static bool
loaded_by_new_connections(List *levels)
{
	return loaded_at_server_start() || has_bhj(database_libraries(levels));
}

/* Names the roles whose own value gives the opposite of "wanted". */
static void
report_overriding_roles(List *levels, bool wanted, int elevel)
{
	ListCell *cell;

	if (loaded_at_server_start())
		return;

	foreach(cell, levels)
	{
		Level *level = lfirst(cell);
		char *role;

		if (!OidIsValid(level->role) || has_bhj(level->libraries) == wanted ||
			(!level->in_database && find_level(levels, level->role, true) != NULL) ||
			(role = GetUserNameFromId(level->role, true)) == NULL)
			continue;

		ereport(elevel,
				(wanted ? errmsg("new connections of role \"%s\" will not load bhj", role) :
						  errmsg("new connections of role \"%s\" will still load bhj", role),
				 errdetail("The role's own value of \"%s\" overrides the database's.", SETTING),
				 errhint("Change that value with ALTER ROLE.")));
	}
}

/* One literal for each library: 'a, b' and '' would each name one missing file. */
static char *
statement_to_set(List *libraries)
{
	const char *database = quote_identifier(get_database_name(MyDatabaseId));

	if (libraries == NIL)
		return psprintf("ALTER DATABASE %s RESET " SETTING, database);
	return psprintf("ALTER DATABASE %s SET " SETTING " = %s", database, as_literals(libraries));
}

/* Returns the statement that adds or removes the entry, or NULL if there is nothing to do. */
static char *
statement_to_change(bool enable)
{
	List *levels;
	Level *own;
	List *libraries;

	/* Serializes changes of the entry, and does not conflict with logins. */
	LockSharedObject(DatabaseRelationId, MyDatabaseId, 0, ShareUpdateExclusiveLock);

	levels = read_levels();
	own = find_level(levels, InvalidOid, true);
	if ((own != NULL && has_bhj(own->libraries)) == enable)
		return NULL;

	libraries = database_libraries(levels);
	if (enable)
		return statement_to_set(has_bhj(libraries) ? libraries : lappend(libraries, LIBRARY));

	/* If only a copy of the inherited value remains, go back to inheriting it. */
	libraries = without_bhj(libraries);
	if (strcmp(as_literals(libraries), as_literals(inherited_libraries(levels))) == 0)
		libraries = NIL;
	return statement_to_set(libraries);
}

/* bhj.preload(enable boolean) */
Datum
bhj_preload(PG_FUNCTION_ARGS)
{
	bool enable;
	char *statement;
	char *database = get_database_name(MyDatabaseId);
	List *levels;

	if (PG_ARGISNULL(0))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
						errmsg("argument \"enable\" must not be null"),
						errhint("Pass true to preload bhj, or false to stop preloading it.")));
	enable = PG_GETARG_BOOL(0);

	statement = statement_to_change(enable);
	if (!bhj_is_installed())
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_OBJECT),
						errmsg("extension \"%s\" does not exist", BHJ_EXTENSION_NAME)));

	/* As SQL, so that core checks privileges and Citus passes it on to its workers. */
	if (statement != NULL)
	{
		SPI_connect();
		if (SPI_execute(statement, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not execute \"%s\"", statement);
		SPI_finish();
	}

	levels = read_levels();
	if (enable)
		ereport(NOTICE,
				(errmsg("new connections to database \"%s\" will load bhj", database),
				 errdetail("The setting reaches standbys and the output of pg_dump --create and "
						   "pg_dumpall, so those servers need the bhj library too."),
				 errhint("Where the library is missing, connect to another database and run "
						 "ALTER DATABASE %s RESET %s.",
						 quote_identifier(database), SETTING)));
	else if (loaded_by_new_connections(levels))
		ereport(WARNING,
				(errmsg("new connections to database \"%s\" will still load bhj", database),
				 errdetail("The server's value of \"%s\" includes it.",
						   loaded_at_server_start() ? "shared_preload_libraries" : SETTING),
				 errhint("Remove bhj from that setting.")));
	else
		ereport(NOTICE, (errmsg("new connections to database \"%s\" will not load bhj", database)));
	report_overriding_roles(levels, enable, WARNING);

	PG_RETURN_VOID();
}

/*
 * Whoever may drop the extension may remove its entry, superuser or not.  The catalog is changed
 * directly, since each node of a Citus cluster runs the DROP and so cleans up for itself.
 */
static void
remove_entry(void)
{
	char *statement = statement_to_change(false);
	RawStmt *parsed;
	Oid user;
	int security_context;

	if (statement == NULL)
		return;
	parsed = linitial_node(RawStmt, raw_parser(statement, RAW_PARSE_DEFAULT));

	GetUserIdAndSecContext(&user, &security_context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security_context | SECURITY_LOCAL_USERID_CHANGE);
	AlterSetting(MyDatabaseId, InvalidOid, castNode(AlterDatabaseSetStmt, parsed->stmt)->setstmt);
	SetUserIdAndSecContext(user, security_context);
}

static bool
is_our_extension(Oid extension)
{
	char *name = get_extension_name(extension);

	return name != NULL && strcmp(name, BHJ_EXTENSION_NAME) == 0;
}

/*
 * The library may be loaded only by the script, after pg_extension has its row, so creation is
 * recognized by the script's functions.  An event trigger loads the library before any drop.
 */
static void
watch_extension(ObjectAccessType access, Oid catalog, Oid object, int column, void *arg)
{
	if (previous_object_access_hook != NULL)
		previous_object_access_hook(access, catalog, object, column, arg);

	if (access == OAT_POST_CREATE && catalog == ProcedureRelationId && creating_extension &&
		is_our_extension(CurrentExtensionObject))
	{
		created = true;
		bhj_announce_installation_change();
	}
	else if (access == OAT_DROP && catalog == ExtensionRelationId && is_our_extension(object))
	{
		remove_entry();
		bhj_announce_installation_change();
	}
}

/* At commit, because core hides a script's notices, and bhj.preload() may yet be called. */
static void
advise_after_creation(XactEvent event, void *arg)
{
	List *levels;

	if (!created)
		return;
	created = false;
	if (event != XACT_EVENT_PRE_COMMIT || !bhj_is_installed())
		return;

	levels = read_levels();
	if (loaded_by_new_connections(levels))
		report_overriding_roles(levels, true, NOTICE);
	else
		ereport(NOTICE,
				(errmsg("bhj is active in this connection, but new connections will not load it"),
				 errhint("To have them load it, run SELECT bhj.preload().")));
}

void
bhj_install_preload_hooks(void)
{
	previous_object_access_hook = object_access_hook;
	object_access_hook = watch_extension;
	RegisterXactCallback(advise_after_creation, NULL);
}
