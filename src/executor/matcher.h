/*
 * matcher.h
 *	  Joins one batch of probe rows to one table.
 */
#ifndef BHJ_MATCHER_H
#define BHJ_MATCHER_H

#include "executor/producer.h"

typedef enum BhjMatchStep
{
	BHJ_MATCH_DONE,
	BHJ_MATCH_IN_PLACE,
	BHJ_MATCH_PAIRS,
	BHJ_MATCH_REST
} BhjMatchStep;

typedef struct BhjMatcher
{
	/* The join sets these before bhj_matcher_init. */
	PlanState *node;
	JoinType type;
	List *keys;
	List *filter;
	int nprobe_columns;
	int nbuild_columns;
	int *table_columns; /* by build column; -1 for one that is not read */

	bool nulls_match; /* NOT IN: a null key might equal any that the build side has */
	bool skips_keys;  /* NOT IN an empty set: core does not compute the key, which might fail */
	bool in_chunks;	  /* the table has part of the keys' rows; matched is kept between chunks */
	bool last_chunk;
	bool matched[BHJ_BATCH_ROWS];

	BhjProbe probe;
	BhjKeyFilter key_filter;
	BhjVector *key_vectors;
	BhjGather *gather;
	bool reads_table;

	BhjMatchStep step;
	BhjBatch *input;
	BhjSelection found;
	BhjRow found_rows[BHJ_BATCH_ROWS];
	BhjBatch in_place;
	bool missing[BHJ_BATCH_ROWS];

	struct BhjPairs *pairs; /* made when first needed */
	MemoryContext memory;
	int max_pairs;
} BhjMatcher;

extern void bhj_matcher_init(BhjMatcher *matcher, List *hash_clauses, int ntable_columns);
extern void bhj_matcher_use_table(BhjMatcher *matcher, const BhjTable *table);
extern void bhj_matcher_eval_keys(BhjMatcher *matcher, BhjBatch *input);
extern void bhj_matcher_start(BhjMatcher *matcher, BhjBatch *input);
extern BhjBatch *bhj_matcher_next(BhjMatcher *matcher);

/* Does a probe row that has no match give nothing? */
static inline bool
bhj_needs_match(JoinType type)
{
	return type == JOIN_INNER || type == JOIN_SEMI;
}

#endif
