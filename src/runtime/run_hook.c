/*
 * run_hook.c
 *	  Notes which statement is running, and whether the client reads it to its end.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "compat.h"
#include "runtime/run_hook.h"

typedef struct Run
{
	const EState *estate;
	bool reads_all;
} Run;

static ExecutorRun_hook_type previous_run_hook;

/* The innermost one. */
static Run current_run;

static void
run_executor(QueryDesc *query, ScanDirection direction, uint64 count BHJ_RUN_PARAMETERS)
{
	ExecutorRun_hook_type next = previous_run_hook ? previous_run_hook : standard_ExecutorRun;
	Run outer = current_run;

	current_run = (Run){query->estate, count == 0};
	PG_TRY();
	{
		next(query, direction, count BHJ_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		current_run = outer;
	}
	PG_END_TRY();
}

void
bhj_install_run_hook(void)
{
	previous_run_hook = ExecutorRun_hook;
	ExecutorRun_hook = run_executor;
}

/* Has the client asked for all of the statement's rows, unlike FETCH or SELECT INTO? */
bool
bhj_run_reads_all(const EState *estate)
{
	return estate == current_run.estate && current_run.reads_all;
}

/* Is this a call in the running statement's plan, which ends with that statement? */
bool
bhj_run_owns_call(const FmgrInfo *flinfo)
{
	return current_run.estate != NULL && current_run.estate->es_query_cxt == flinfo->fn_mcxt;
}
