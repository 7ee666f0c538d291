/*
 * run_hook.h
 *	  Notes which statement is running, and whether the client reads it to its end.
 */
#ifndef BHJ_RUN_HOOK_H
#define BHJ_RUN_HOOK_H

#include "nodes/execnodes.h"

extern void bhj_install_run_hook(void);
extern bool bhj_run_reads_all(const EState *estate);
extern bool bhj_run_owns_call(const FmgrInfo *flinfo);

#endif
