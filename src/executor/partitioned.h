/*
 * partitioned.h
 *	  Joins a build side that was too large to broadcast, one partition at a time.
 */
#ifndef BHJ_PARTITIONED_H
#define BHJ_PARTITIONED_H

#include "executor/exchange.h"
#include "executor/matcher.h"

typedef struct BhjPartitionedJoin BhjPartitionedJoin;

extern BhjPartitionedJoin *bhj_partitioned_begin(BhjMatcher *matcher, BhjExchange *exchange,
												 TupleDesc probe_desc);
extern void bhj_partitioned_add(BhjPartitionedJoin *join, BhjBatch *batch);
extern BhjBatch *bhj_partitioned_next(BhjPartitionedJoin *join);
extern void bhj_partitioned_end(BhjPartitionedJoin *join);

#endif
