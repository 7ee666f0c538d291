/*
 * compat.h
 *	  What differs between PostgreSQL versions and between platforms.
 *
 * No other file tests PG_VERSION_NUM.  Each block says why it is there, and so when it can go.
 */
#ifndef BHJ_COMPAT_H
#define BHJ_COMPAT_H

#include "catalog/pg_class.h"
#include "nodes/parsenodes.h"
#include "utils/guc_tables.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "bhj supports PostgreSQL 15 to 18"
#endif

/*
 * Platforms
 */

/* Vectors hold 64-bit integers, floats and decimals in a Datum. */
#if SIZEOF_VOID_P < 8 || !defined(HAVE_INT128)
#error "bhj needs a 64-bit platform and a compiler with 128-bit integers"
#endif

/* glibc keeps up to 64MB of freed memory for the process unless it is told not to. */
#ifdef __GLIBC__
#include <malloc.h>
#define bhj_return_freed_memory() ((void) malloc_trim(0))
#else
#define bhj_return_freed_memory() ((void) 0)
#endif

/* Core has no macro for this.  Every compiler that has 128-bit integers has the builtin. */
#define bhj_prefetch(address) __builtin_prefetch(address)

/*
 * Settings, privileges and monitoring
 */

/* The record of a setting that exists.  15 does not export find_option. */
static inline struct config_generic *
bhj_find_setting(const char *name)
{
#if PG_VERSION_NUM >= 160000
	return find_option(name, false, false, ERROR);
#else
	struct config_generic **setting = get_guc_variables();

	while (strcmp((*setting)->name, name) != 0)
		setting++;
	return *setting;
#endif
}

/* 16 merged the checks of most kinds of object, and moved permissions out of the range table. */
#if PG_VERSION_NUM >= 160000
#define bhj_function_aclcheck(function, user)                                                      \
	object_aclcheck(ProcedureRelationId, function, user, ACL_EXECUTE)
#define bhj_check_privileges(stmt) ExecCheckPermissions((stmt)->rtable, (stmt)->permInfos, true)
#else
#define bhj_function_aclcheck(function, user) pg_proc_aclcheck(function, user, ACL_EXECUTE)
#define bhj_check_privileges(stmt) ExecCheckRTPerms((stmt)->rtable, true)
#endif

/* 16 renamed the fields of PgStat_TableStatus. */
#if PG_VERSION_NUM >= 160000
#define BHJ_TUPLES_RETURNED counts.tuples_returned
#else
#define BHJ_TUPLES_RETURNED t_counts.t_tuples_returned
#endif

/* Before 17, all extensions share one wait event. */
#if PG_VERSION_NUM < 170000
#define WaitEventExtensionNew(name) ((void) (name), PG_WAIT_EXTENSION)
#endif

/*
 * Planner
 */

/* The view that a subquery was expanded from, or InvalidOid.  15 keeps it in the OLD entry. */
static inline Oid
bhj_expanded_view(const RangeTblEntry *rte)
{
#if PG_VERSION_NUM >= 160000
	return rte->relid;
#else
	RangeTblEntry *old = rte->subquery->rtable != NIL ? linitial(rte->subquery->rtable) : NULL;

	return old != NULL && old->relkind == RELKIND_VIEW && old->rtekind == RTE_RELATION ?
			   old->relid :
			   InvalidOid;
#endif
}

/* Since 16, redundant grouping keys are dropped, and the pathkeys go on with aggregates' orders. */
#if PG_VERSION_NUM >= 160000
#define bhj_group_clause(root) ((root)->processed_groupClause)
#define bhj_distinct_clause(root) ((root)->processed_distinctClause)
#define bhj_group_pathkeys(root)                                                                   \
	list_copy_head((root)->group_pathkeys, (root)->num_groupby_pathkeys)
#else
#define bhj_group_clause(root) ((root)->parse->groupClause)
#define bhj_distinct_clause(root) ((root)->parse->distinctClause)
#define bhj_group_pathkeys(root) ((root)->group_pathkeys)
#endif

/* Since 18, an expression above grouping sets says that they may have nulled it. */
#if PG_VERSION_NUM >= 180000
#include "rewrite/rewriteManip.h"
#define bhj_before_grouping(root, expr)                                                            \
	remove_nulling_relids(expr, bms_make_singleton((root)->group_rtindex), NULL)
#else
#define bhj_before_grouping(root, expr) (expr)
#endif

/* Since 16, a Var or PlaceHolderVar says which outer joins may have nulled it. */
#if PG_VERSION_NUM >= 160000
#define bhj_same_nulling_rels(a, b, field) bms_equal((a)->field, (b)->field)
#else
#define bhj_same_nulling_rels(a, b, field) ((void) (a), (void) (b), true)
#endif

/* Before 17, core cannot put a one-time filter above a custom join. */
#if PG_VERSION_NUM >= 170000
#define BHJ_HAS_JOIN_GATING true
#define bhj_set_join_clauses(path, clauses) ((path)->custom_restrictinfo = (clauses))
#else
#define BHJ_HAS_JOIN_GATING false
#define bhj_set_join_clauses(path, clauses) ((void) (clauses))
#endif

/* Since 18, disabled nodes are counted apart from costs, and compared first. */
#if PG_VERSION_NUM >= 180000
#define bhj_disabled_nodes(node) ((node)->disabled_nodes)
#define bhj_set_disabled_nodes(node, count) ((node)->disabled_nodes = (count))
#else
#define bhj_disabled_nodes(node) ((void) (node), 0)
#define bhj_set_disabled_nodes(node, count) ((void) (count))
#endif

/* 18 brought virtual generated columns. */
#if PG_VERSION_NUM >= 180000
#define bhj_has_virtual_columns(desc)                                                              \
	((desc)->constr != NULL && (desc)->constr->has_generated_virtual)
#else
#define bhj_has_virtual_columns(desc) ((void) (desc), false)
#endif

/* 18 brought generated columns that are not stored. */
#if PG_VERSION_NUM >= 180000
#define bhj_is_virtual(attribute) ((attribute)->attgenerated == ATTRIBUTE_GENERATED_VIRTUAL)
#else
#define bhj_is_virtual(attribute) false
#endif

/* Before 18, a set operation reads both of its inputs through one Append. */
#if PG_VERSION_NUM >= 180000
#define bhj_set_op_inputs(path) list_make2((path)->leftpath, (path)->rightpath)
#else
#define bhj_set_op_inputs(path) list_make1((path)->subpath)
#endif

/*
 * Executor
 */

/* 16 renamed this function. */
#if PG_VERSION_NUM >= 160000
#define ExecAggTransReparent ExecAggCopyTransValue
#endif

/* 18 dropped the last parameter of ExecutorRun and its hook. */
#if PG_VERSION_NUM >= 180000
#define BHJ_RUN_PARAMETERS
#define BHJ_RUN_ARGUMENTS
#else
#define BHJ_RUN_PARAMETERS , bool execute_once
#define BHJ_RUN_ARGUMENTS , execute_once
#endif

/* 18 split these off commands/explain.h. */
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

/*
 * Storage
 */

/* 16 moved the macros for variable-length values out of postgres.h. */
#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* 16 renamed RelFileNode to RelFileLocator. */
#if PG_VERSION_NUM >= 160000
#define bhj_file_locator(relation) ((relation)->rd_locator)
#else
#define bhj_file_locator(relation) ((relation)->rd_node)
#endif

/* 17 brought read streams.  Before it, none can be begun, so the other calls are never reached. */
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"
#define bhj_begin_read_stream(strategy, relation, callback, arg)                                   \
	read_stream_begin_relation(READ_STREAM_SEQUENTIAL, strategy, relation, MAIN_FORKNUM, callback, \
							   arg, 0)
#else
typedef struct ReadStream ReadStream;
#define bhj_begin_read_stream(strategy, relation, callback, arg) NULL
#define read_stream_next_buffer(stream, data) InvalidBuffer
#define read_stream_end(stream) ((void) 0)
#endif

/* 17 took "snapshot too old" away. */
#if PG_VERSION_NUM >= 170000
#define TestForOldSnapshot(snapshot, relation, page) ((void) 0)
#endif

#endif
