/*
 * hooks.h
 *	  Where bhj enters PostgreSQL's planner.
 */
#ifndef BHJ_HOOKS_H
#define BHJ_HOOKS_H

#include "planner/advise/survey.h"

extern void bhj_install_planner_hooks(void);
extern PlannedStmt *bhj_plan_surveyed(Query *parse, const char *query_string, List **candidates);
extern BhjSurvey *bhj_current_survey(void);

#endif
