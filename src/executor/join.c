/*
 * join.c
 *	  BroadcastHashJoin: the plan node.  It feeds probe batches and tables to the matcher.
 */
#include "postgres.h"

#include "executor/executor.h"

#include "executor/explain.h"
#include "executor/partitioned.h"
#include "runtime/run_hook.h"

typedef enum JoinPhase
{
	JOIN_STARTING,
	JOIN_RUNNING,
	JOIN_FINISHED
} JoinPhase;

typedef struct JoinNode
{
	BhjProducer producer;
	const BhjJoinOptions *options;
	BhjInput *input;
	BhjExchange *exchange;
	List *output_filter;
	BhjTopN *top_n;

	JoinPhase phase;
	bool has_run;
	BhjTable *table;				 /* either this */
	BhjPartitionedJoin *partitioned; /* or this */
	BhjMatcher matcher;
} JoinNode;

static List *
exprs_of(const JoinNode *join, BhjJoinExprs which)
{
	return list_nth(((CustomScan *) join->producer.node.ss.ps.plan)->custom_exprs, which);
}

static void
join_add_key_filter(BhjProducer *producer, BhjKeyFilter *filter, const int *columns)
{
	JoinNode *join = (JoinNode *) producer;

	for (int i = 0; i < filter->probe->nkeys; i++)
	{
		if (columns[i] >= join->matcher.nprobe_columns)
			return;
	}
	bhj_input_add_key_filter(join->input, filter, columns);
}

/* The filter runs ahead of security quals, so it may use only comparisons that cannot leak. */
static void
lend_key_filter(JoinNode *join)
{
	BhjMatcher *matcher = &join->matcher;
	int *columns = palloc(matcher->probe.nkeys * sizeof(int));

	for (int i = 0; i < matcher->probe.nkeys; i++)
	{
		OpExpr *clause = list_nth(exprs_of(join, BHJ_JOIN_HASH_CLAUSES), i);

		columns[i] = bhj_plain_column(linitial(clause->args));
		if (columns[i] < 0)
			return;
		matcher->key_filter.prunes_only |= matcher->probe.keys[i].kind == BHJ_KEY_OTHER;
	}
	matcher->key_filter.clauses = exprs_of(join, BHJ_JOIN_HASH_CLAUSES);
	matcher->key_filter.exchange = join->exchange;
	bhj_input_add_key_filter(join->input, &matcher->key_filter, columns);
}

static void
join_limit_look_ahead(BhjProducer *producer, bool can_fail_above)
{
	JoinNode *join = (JoinNode *) producer;
	BhjMatcher *matcher = &join->matcher;
	bool can_fail = can_fail_above || bhj_exprs_can_fail(join->output_filter) ||
					bhj_exprs_can_fail(matcher->filter);

	if (can_fail)
		matcher->max_pairs = 1;

	can_fail |= bhj_exprs_can_fail(matcher->keys);
	for (int i = 0; i < matcher->probe.nkeys; i++)
		can_fail |= matcher->probe.keys[i].kind == BHJ_KEY_OTHER;
	bhj_input_limit_look_ahead(join->input, can_fail);
}

static void
join_begin(CustomScanState *node, EState *estate, int eflags)
{
	JoinNode *join = (JoinNode *) node;
	Plan *plan = node->ss.ps.plan;
	BhjMatcher *matcher = &join->matcher;
	BhjExprScope *scope = join->producer.scope = bhj_expr_scope(&node->ss, true);
	ListCell *cell;

	join->options = bhj_options(plan);
	outerPlanState(node) = ExecInitNode(outerPlan(plan), estate, eflags);
	innerPlanState(node) = ExecInitNode(innerPlan(plan), estate, eflags);
	join->input = bhj_input_create(outerPlanState(node));
	join->exchange = (BhjExchange *) innerPlanState(node);
	bhj_exchange_set_probe(join->exchange, outerPlan(plan));
	join->output_filter = bhj_expr_compile_list(scope, exprs_of(join, BHJ_JOIN_OUTPUT_FILTER));
	if (join->options->bound.count > 0)
		join->top_n = bhj_top_n_create(join->options->bound);

	matcher->node = &node->ss.ps;
	matcher->type = join->options->type;
	matcher->filter = bhj_expr_compile_list(scope, exprs_of(join, BHJ_JOIN_FILTER));
	foreach(cell, exprs_of(join, BHJ_JOIN_HASH_CLAUSES))
		matcher->keys = lappend(matcher->keys,
								bhj_expr_compile(scope, linitial(lfirst_node(OpExpr, cell)->args)));
	matcher->nprobe_columns = list_length(outerPlan(plan)->targetlist);
	matcher->nbuild_columns = list_length(innerPlan(plan)->targetlist);
	matcher->table_columns = join->exchange->table_columns;
	bhj_matcher_init(matcher, exprs_of(join, BHJ_JOIN_HASH_CLAUSES), join->exchange->spec.ncolumns);

	if (bhj_needs_match(matcher->type))
		lend_key_filter(join);
}

/* The topmost node of a chain finds out whether it may run ahead of its parent. */
static void
decide_look_ahead(JoinNode *join)
{
	BhjReading reading = join->options->reading;

	if (join->producer.projection == NULL && reading != BHJ_READ_ALL &&
		(reading == BHJ_READ_SOME || !bhj_run_reads_all(join->producer.node.ss.ps.state)))
		join_limit_look_ahead(&join->producer, false);
}

static BhjBatch *
next_probe_batch(JoinNode *join)
{
	return join->partitioned != NULL ? bhj_partitioned_next(join->partitioned) :
									   bhj_input_next(join->input);
}

/* Gets the build side.  Returns the first probe rows, or NULL if there can be no result. */
static BhjBatch *
start(JoinNode *join)
{
	BhjExchange *exchange = join->exchange;
	BhjMatcher *matcher = &join->matcher;
	BhjBatch *first = NULL;

	if (!join->has_run)
		decide_look_ahead(join);
	join->has_run = true;

	if (!join->options->build_first && (first = bhj_input_next(join->input)) == NULL)
		return NULL;

	join->table = bhj_exchange_get(exchange);
	if (join->options->null_aware ? exchange->saw_null_key :
									bhj_needs_match(matcher->type) && !exchange->saw_row)
		return NULL;
	matcher->nulls_match = join->options->null_aware && exchange->saw_row;
	matcher->skips_keys = join->options->null_aware && !exchange->saw_row;

	if (join->table != NULL)
	{
		bhj_matcher_use_table(matcher, join->table);
		matcher->key_filter.active = true;
		return first != NULL ? first : bhj_input_next(join->input);
	}

	join->partitioned =
		bhj_partitioned_begin(matcher, exchange, ExecGetResultType(outerPlanState(join)));
	for (BhjBatch *batch = first != NULL ? first : bhj_input_next(join->input); batch != NULL;
		 batch = bhj_input_next(join->input))
		bhj_partitioned_add(join->partitioned, batch);
	return bhj_partitioned_next(join->partitioned);
}

static void
release_build_side(JoinNode *join)
{
	if (join->partitioned != NULL)
		bhj_partitioned_end(join->partitioned);
	join->partitioned = NULL;
	bhj_matcher_use_table(&join->matcher, NULL);
	bhj_table_release(join->table);
	join->table = NULL;
}

static BhjBatch *
join_next(BhjProducer *producer)
{
	JoinNode *join = (JoinNode *) producer;

	while (join->phase != JOIN_FINISHED)
	{
		BhjBatch *batch = bhj_matcher_next(&join->matcher);

		if (batch != NULL)
		{
			int removed = bhj_exprs_filter(join->output_filter, batch);

			InstrCountFiltered2(join, removed);
			if (join->top_n != NULL && batch->selection.count > 0)
			{
				removed = bhj_top_n_filter(join->top_n, batch);
				InstrCountTuples2(join, removed);
			}
			if (batch->selection.count > 0)
				return batch;
			continue;
		}

		batch = join->phase == JOIN_STARTING ? start(join) : next_probe_batch(join);
		join->phase = batch != NULL ? JOIN_RUNNING : JOIN_FINISHED;
		if (batch != NULL)
			bhj_matcher_start(&join->matcher, batch);
		else
			release_build_side(join);
	}
	return NULL;
}

static void
join_end(CustomScanState *node)
{
	release_build_side((JoinNode *) node);
	ExecEndNode(outerPlanState(node));
	ExecEndNode(innerPlanState(node));
}

/* The exchange keeps its result, unless core tells it of a changed parameter. */
static void
join_rescan(CustomScanState *node)
{
	JoinNode *join = (JoinNode *) node;

	release_build_side(join);
	join->phase = JOIN_STARTING;
	if (join->top_n != NULL)
		bhj_top_n_reset(join->top_n);
	bhj_producer_rescan(&join->producer);
	bhj_input_rescan(join->input);
}

static void
join_explain(CustomScanState *node, List *ancestors, ExplainState *es)
{
	static const char *const type_names[] = {
		[JOIN_INNER] = "Inner",
		[JOIN_LEFT] = "Left",
		[JOIN_SEMI] = "Semi",
		[JOIN_ANTI] = "Anti",
	};
	JoinNode *join = (JoinNode *) node;
	PlanState *state = &node->ss.ps;

	ExplainPropertyText("Join Type", type_names[join->options->type], es);
	if (join->options->null_aware)
		ExplainPropertyBool("Null Aware", true, es);
	bhj_explain_quals("Hash Cond", exprs_of(join, BHJ_JOIN_HASH_CLAUSES), state, ancestors, es);
	bhj_explain_quals("Join Filter", exprs_of(join, BHJ_JOIN_FILTER), state, ancestors, es);
	if (join->matcher.filter != NIL)
		bhj_explain_removed("Rows Removed by Join Filter", BHJ_NFILTERED1, state, es);
	bhj_explain_quals("Filter", exprs_of(join, BHJ_JOIN_OUTPUT_FILTER), state, ancestors, es);
	if (join->output_filter != NIL)
		bhj_explain_removed("Rows Removed by Filter", BHJ_NFILTERED2, state, es);
	if (join->top_n != NULL)
		bhj_explain_removed("Rows Removed by Top-N Filter", BHJ_NTUPLES2, state, es);
	if (es->analyze && join->matcher.key_filter.sees_partitions)
		ExplainPropertyInteger("Partitions Pruned", NULL, bhj_exchange_count_pruned(join->exchange),
							   es);
}

static Node *
join_create(CustomScan *plan)
{
	static const BhjProducerMethods producer_methods = {
		.next = join_next,
		.add_key_filter = join_add_key_filter,
		.limit_look_ahead = join_limit_look_ahead,
	};
	static const CustomExecMethods node_methods = {
		.CustomName = "BroadcastHashJoin",
		.BeginCustomScan = join_begin,
		.ExecCustomScan = bhj_producer_exec,
		.EndCustomScan = join_end,
		.ReScanCustomScan = join_rescan,
		.ExplainCustomScan = join_explain,
	};

	return bhj_producer_create(sizeof(JoinNode), &node_methods, &producer_methods);
}

const CustomScanMethods bhj_join_methods = {"BroadcastHashJoin", join_create};
