/*
 * citus.c
 *	  Recognizes the statements that Citus plans, and the ones it sends to shards.
 *
 * On the coordinator the planner sees only the empty shell of a Citus table, and Citus rejects
 * some rewritten queries, so bhj leaves such a statement alone.  It acts on the shards' queries.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/stratnum.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_language.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "planner/citus.h"

#define Anum_pg_dist_partition_logicalrelid 1
#define INTERNAL_APPLICATION_PREFIX "citus_internal"

/* The catalog that lists Citus tables (but not their shards); InvalidOid without Citus. */
static Oid
citus_catalog(void)
{
	return get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
}

static bool
is_citus_table(Oid catalog_id, Oid table_id)
{
	Oid index_id;
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (table_id < FirstNormalObjectId)
		return false;

	index_id = get_relname_relid("pg_dist_partition_logical_relid_index", PG_CATALOG_NAMESPACE);
	catalog = table_open(catalog_id, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_dist_partition_logicalrelid, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(table_id));
	scan = systable_beginscan(catalog, index_id, OidIsValid(index_id), NULL, 1, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);

	return found;
}

/* The planner may replace such a function with its body, whose tables cannot be seen from here. */
static bool
may_be_inlined(const RangeTblEntry *rte)
{
	Node *call = linitial_node(RangeTblFunction, rte->functions)->funcexpr;
	HeapTuple tuple;
	Form_pg_proc function;
	bool result;

	if (!IsA(call, FuncExpr) || !((FuncExpr *) call)->funcretset)
		return false;

	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(((FuncExpr *) call)->funcid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", ((FuncExpr *) call)->funcid);
	function = (Form_pg_proc) GETSTRUCT(tuple);
	result = function->prolang == SQLlanguageId && function->provolatile != PROVOLATILE_VOLATILE;
	ReleaseSysCache(tuple);

	return result;
}

static bool
names_citus_table(Node *node, Oid *catalog_id)
{
	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		RangeTblEntry *rte = (RangeTblEntry *) node;

		return (rte->rtekind == RTE_RELATION && is_citus_table(*catalog_id, rte->relid)) ||
			   (rte->rtekind == RTE_FUNCTION && may_be_inlined(rte));
	}
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, names_citus_table, catalog_id,
								 QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_JOINALIASES);
	return expression_tree_walker(node, names_citus_table, catalog_id);
}

/* Does this statement, rewritten but not yet planned, name a Citus table? */
bool
bhj_is_left_to_citus(Query *query)
{
	Oid catalog_id = citus_catalog();

	return OidIsValid(catalog_id) && names_citus_table((Node *) query, &catalog_id);
}

static bool
collect_tables(Node *node, List **tables)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, collect_tables, tables,
								 QTW_EXAMINE_RTES_BEFORE | QTW_IGNORE_JOINALIASES);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, collect_tables, tables);

	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION &&
		is_citus_table(citus_catalog(), ((RangeTblEntry *) node)->relid))
		*tables = list_append_unique_oid(*tables, ((RangeTblEntry *) node)->relid);
	return false;
}

/* The OIDs of the Citus tables that such a statement names. */
List *
bhj_citus_tables(Query *query)
{
	List *tables = NIL;

	if (OidIsValid(citus_catalog()))
		collect_tables((Node *) query, &tables);
	return tables;
}

/* Is this the subquery that reads an intermediate result?  It is volatile only in name. */
bool
bhj_is_intermediate_result(const Query *query)
{
	const RangeTblEntry *rte = list_length(query->rtable) == 1 ? linitial(query->rtable) : NULL;
	Query rest = *query;
	FuncExpr *call;

	if (rte == NULL || list_length(rte->functions) != 1)
		return false;
	call = (FuncExpr *) linitial_node(RangeTblFunction, rte->functions)->funcexpr;
	rest.rtable = NIL;
	return IsA(call, FuncExpr) && get_func_namespace(call->funcid) == PG_CATALOG_NAMESPACE &&
		   strcmp(get_func_name(call->funcid), "read_intermediate_result") == 0 &&
		   !contain_volatile_functions((Node *) list_make2(call->args, &rest));
}

/* Did another Citus node open this connection? */
bool
bhj_is_citus_connection(void)
{
	return strncmp(application_name, INTERNAL_APPLICATION_PREFIX,
				   strlen(INTERNAL_APPLICATION_PREFIX)) == 0;
}

/* Citus names a shard after its table and its number: part_102016. */
bool
bhj_is_shard_name(const char *relation_name, const char *table_name)
{
	size_t length = strlen(table_name);
	const char *number;

	if (strncmp(relation_name, table_name, length) != 0 || relation_name[length] != '_')
		return false;

	number = relation_name + length + 1;
	return number[0] != '\0' && number[strspn(number, "0123456789")] == '\0' &&
		   bhj_is_citus_connection();
}
