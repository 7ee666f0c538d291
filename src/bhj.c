/*
 * bhj.c
 *	  Loads the module: settings, plan nodes and hooks.
 */
#include "postgres.h"

#include "fmgr.h"

#include "executor/plan.h"
#include "planner/hooks.h"
#include "preload.h"
#include "runtime/run_hook.h"
#include "settings.h"
#include "variable/variable.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	bhj_define_settings();
	bhj_install_planner_hooks();
	bhj_register_nodes();
	bhj_install_run_hook();
	bhj_install_preload_hooks();
	bhj_install_variable_hooks();
}
