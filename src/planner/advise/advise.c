/*
 * advise.c
 *	  bhj.advise(): plans a statement, and reports on each side that a join could broadcast.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "funcapi.h"
#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/builtins.h"

#include "compat.h"
#include "planner/advise/advice.h"
#include "planner/citus.h"
#include "planner/hooks.h"

typedef enum AdviseColumn
{
	COLUMN_RELATION,
	COLUMN_DISK_BYTES,
	COLUMN_ESTIMATED_BYTES,
	COLUMN_BASIS,
	COLUMN_BROADCAST,
	COLUMN_REASON,
	COLUMN_ADVICE,
	ADVISE_COLUMNS
} AdviseColumn;

PG_FUNCTION_INFO_V1(bhj_advise);

/* A position in an error is one in the argument, not in the statement that called us. */
static void
locate_error(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
}

/* Returns the Queries that are to be planned.  Parameters get the types that their use implies. */
static List *
read_statement(const char *text)
{
	List *statements = pg_parse_query(text);
	Oid *types = NULL;
	int ntypes = 0;
	RawStmt *statement;
	Query *query;

	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				statements == NIL ? errmsg("query is empty") :
									errmsg("query contains more than one statement"),
				errhint("Pass the text of one statement."));

	statement = linitial(statements);
	query = parse_analyze_varparams(statement, text, &types, &ntypes, NULL);
	if (query->commandType == CMD_UTILITY)
		query = UtilityContainsQuery(query->utilityStmt);
	if (query == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot advise on %s", CreateCommandName(statement->stmt)),
				errhint("Pass a SELECT, INSERT, UPDATE, DELETE or MERGE statement."));

	query->stmt_location = statement->stmt_location;
	query->stmt_len = statement->stmt_len;
	return pg_rewrite_query(query);
}

static char *
format_bytes(double bytes)
{
	return bytes < 0 ? NULL : psprintf("%.0f", Min(bytes, (double) (PG_INT64_MAX / 2)));
}

static void
put_row(ReturnSetInfo *result, char **columns)
{
	tuplestore_puttuple(
		result->setResult,
		BuildTupleFromCStrings(TupleDescGetAttInMetadata(result->setDesc), columns));
}

static void
report_candidates(ReturnSetInfo *result, List *candidates)
{
	ListCell *cell;

	foreach(cell, candidates)
	{
		const BhjCandidate *candidate = lfirst(cell);
		BhjAdvice advice = bhj_advise_on(candidate, candidates);
		char *columns[ADVISE_COLUMNS] = {
			[COLUMN_RELATION] = candidate->notes.relation,
			[COLUMN_DISK_BYTES] = format_bytes((double) candidate->notes.disk_bytes),
			[COLUMN_ESTIMATED_BYTES] = format_bytes(candidate->estimate.bytes),
			[COLUMN_BASIS] = pstrdup(candidate->estimate.basis),
			[COLUMN_BROADCAST] = candidate->verdict == BHJ_SIDE_BROADCAST ? "true" : "false",
			[COLUMN_REASON] = advice.reason,
			[COLUMN_ADVICE] = advice.advice,
		};

		put_row(result, columns);
	}
}

/* The coordinator has only empty shells of these tables, so it has no sizes to give. */
static void
report_citus_tables(ReturnSetInfo *result, List *tables)
{
	ListCell *cell;

	foreach(cell, tables)
	{
		char *columns[ADVISE_COLUMNS] = {
			[COLUMN_RELATION] = bhj_table_name(lfirst_oid(cell)),
			[COLUMN_BASIS] = "none",
			[COLUMN_BROADCAST] = "false",
			[COLUMN_REASON] = "it is a Citus table: its shards decide, each on its own node",
			[COLUMN_ADVICE] = "Run EXPLAIN ANALYZE on the query to see the plans of its shards.",
		};

		put_row(result, columns);
	}
}

Datum
bhj_advise(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	char *source = text_to_cstring(PG_GETARG_TEXT_PP(0));
	ErrorContextCallback locator = {error_context_stack, locate_error, source};
	ListCell *cell;

	InitMaterializedSRF(fcinfo, 0);
	error_context_stack = &locator;
	foreach(cell, read_statement(source))
	{
		Query *query = lfirst(cell);
		List *citus_tables;
		List *candidates;
		PlannedStmt *plan;

		/* A rule may add a NOTIFY. */
		if (query->commandType == CMD_UTILITY)
			continue;

		citus_tables = bhj_citus_tables(query);
		plan = bhj_plan_surveyed(query, source, &candidates);
		bhj_check_privileges(plan);
		report_citus_tables(result, citus_tables);
		report_candidates(result, candidates);
	}
	error_context_stack = locator.previous;
	return (Datum) 0;
}
