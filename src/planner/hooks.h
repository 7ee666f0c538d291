/*
 * hooks.h
 *	  Where bhj enters PostgreSQL's planner.
 */
#ifndef BHJ_HOOKS_H
#define BHJ_HOOKS_H

extern void bhj_install_planner_hooks(void);

#endif
