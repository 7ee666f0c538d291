/*
 * run_hook.c
 *	  Notes whether the client reads the running statement to its end.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "compat.h"
#include "executor/run_hook.h"

static ExecutorRun_hook_type previous_run_hook;

/* After an error this is left pointing at another statement, which errs on the careful side. */
static const EState *estate_read_to_end;

static void
run_executor(QueryDesc *query, ScanDirection direction, uint64 count BHJ_RUN_PARAMETERS)
{
	const EState *outer = estate_read_to_end;

	estate_read_to_end = count == 0 ? query->estate : NULL;
	(previous_run_hook != NULL ? previous_run_hook : standard_ExecutorRun)(query, direction,
																		   count BHJ_RUN_ARGUMENTS);
	estate_read_to_end = outer;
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
	return estate == estate_read_to_end;
}
