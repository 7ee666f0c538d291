/*
 * run_hook.h
 *	  Notes whether the client reads the running statement to its end.
 */
#ifndef BHJ_RUN_HOOK_H
#define BHJ_RUN_HOOK_H

#include "nodes/execnodes.h"

extern void bhj_install_run_hook(void);
extern bool bhj_run_reads_all(const EState *estate);

#endif
