/*
 * citus.h
 *	  What bhj needs to know of Citus, without linking to it.
 */
#ifndef BHJ_CITUS_H
#define BHJ_CITUS_H

#include "nodes/parsenodes.h"

extern List *bhj_citus_tables(Query *query);
extern bool bhj_is_left_to_citus(Query *query);
extern bool bhj_is_intermediate_result(const Query *query);
extern bool bhj_is_citus_connection(void);
extern bool bhj_is_shard_name(const char *relation_name, const char *table_name);

#endif
