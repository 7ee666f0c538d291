/*
 * hooks.c
 *	  Decides whether bhj acts on a statement, and sees its planning through.
 *
 * Every hook calls the one installed before it, whatever bhj decides, and all planning goes through
 * that chain: other extensions give wrong answers or crash if they miss a call.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "optimizer/paths.h"
#include "optimizer/planner.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"

#include "planner/aggregate.h"
#include "planner/citus.h"
#include "planner/cursor.h"
#include "planner/finish.h"
#include "planner/hints/hint.h"
#include "planner/hints/steer.h"
#include "planner/hooks.h"
#include "planner/join_path.h"
#include "planner/not_in.h"
#include "runtime/installed.h"
#include "settings.h"

/* Below this cost a statement runs in about the time that planning it again would take. */
#define MIN_COST_TO_REPLAN 100.0

/* What parallel workers must save in a shard's query, in parallel_setup_cost. */
#define MIN_SHARD_SAVING 20.0

/* The arguments of planner_hook, but for the Query. */
typedef struct PlannerCall
{
	const char *query_string;
	int cursor_options;
	ParamListInfo params;
} PlannerCall;

/* One pass of the planner over a statement. */
typedef struct Planning
{
	BhjSteering steering;
	bool has_not_in;	  /* it has a NOT IN that could be a join */
	bool not_in_is_guard; /* ... but some NOT IN has to stay where it is */
	BhjSurvey *survey;	  /* for bhj.advise(), or NULL */
	PlannedStmt *plan;
	BhjJoinCounts joins;
} Planning;

/* The statement that bhj.advise() is having planned, known by the address of its text. */
typedef struct SurveyedCall
{
	const char *query_string;
	BhjSurvey *survey; /* of the planning that was chosen */
} SurveyedCall;

static planner_hook_type previous_planner;
static set_join_pathlist_hook_type previous_join_pathlist;
static create_upper_paths_hook_type previous_upper_paths;
static ProcessUtility_hook_type previous_utility;

/* The innermost planning in progress; NULL if there is none, or bhj leaves it alone. */
static Planning *current_planning;

static SurveyedCall *surveyed_call;

/* The innermost utility statement in progress. */
static BhjUtilityCall current_utility;

static PlannedStmt *
call_planner(Planning *planning, Query *parse, const PlannerCall *call)
{
	planner_hook_type next = previous_planner ? previous_planner : standard_planner;
	Planning *outer = current_planning;
	PlannedStmt *plan;

	if (planning == NULL && outer == NULL)
		return next(parse, call->query_string, call->cursor_options, call->params);

	current_planning = planning;
	PG_TRY();
	{
		plan = next(parse, call->query_string, call->cursor_options, call->params);
	}
	PG_FINALLY();
	{
		current_planning = outer;
	}
	PG_END_TRY();

	return plan;
}

static bool
is_surveyed(const PlannerCall *call)
{
	return surveyed_call != NULL && surveyed_call->query_string == call->query_string;
}

static void
plan_with_bhj(Planning *planning, Query *parse, const PlannerCall *call, List *comments)
{
	planning->steering.context = CurrentMemoryContext;
	planning->steering.hints = bhj_resolve_hints(parse, comments);
	planning->survey = is_surveyed(call) ? bhj_survey_create() : NULL;
	planning->plan = call_planner(planning, parse, call);
	if (planning->steering.offered)
		planning->joins = bhj_finish_plan(planning->plan);
}

/*
 * Plans a copy of the statement with NOT IN as anti joins, and returns the better planning.  Core
 * can run such a join only as a nested loop, so the copy is of no use unless bhj takes them all.
 */
static Planning *
replan_not_in(Planning *plain, Planning *rewritten, Query *copy, const PlannerCall *call,
			  List *comments)
{
	Cost plain_cost = plain->plan->planTree->total_cost;
	int joins;
	int gained_hints;

	if (plain->not_in_is_guard || bhj_cursor_is_updatable(call->cursor_options, plain->plan))
		return plain;
	if (plain_cost < MIN_COST_TO_REPLAN && !bhj_force &&
		!bhj_has_broadcast_hint(plain->steering.hints))
		return plain;

	joins = bhj_rewrite_not_in(copy);
	plan_with_bhj(rewritten, copy, call, comments);
	if (rewritten->joins.null_aware < plain->joins.null_aware + joins)
	{
		if (plain->steering.hints != NULL && rewritten->steering.hints != NULL)
			bhj_adopt_refusals(plain->steering.hints, rewritten->steering.hints);
		return plain;
	}

	gained_hints = bhj_count_followed_hints(rewritten->steering.hints) -
				   bhj_count_followed_hints(plain->steering.hints);
	if (gained_hints != 0)
		return gained_hints > 0 ? rewritten : plain;
	return bhj_force || rewritten->plan->planTree->total_cost < plain_cost ? rewritten : plain;
}

/* bhj.advise() also says why a NOT IN is no join, which only planning it as one can show. */
static void
survey_not_in(Planning *plain, Planning *rewritten, Query *copy, const PlannerCall *call,
			  List *comments)
{
	if (rewritten->plan == NULL)
	{
		bhj_rewrite_not_in(copy);
		plan_with_bhj(rewritten, copy, call, comments);
	}
	bhj_survey_adopt_not_in(plain->survey, rewritten->survey, plain->not_in_is_guard);
}

static Planning *
plan_statement(Query *parse, const PlannerCall *call, List *comments)
{
	Planning *plain = palloc0(sizeof(Planning));
	Planning *rewritten;
	Planning *chosen;
	Query *copy;

	/* The planner scribbles on its input. */
	plain->has_not_in = bhj_has_not_in(parse);
	copy = plain->has_not_in ? copyObject(parse) : NULL;

	plan_with_bhj(plain, parse, call, comments);
	if (copy == NULL)
		return plain;

	rewritten = palloc0(sizeof(Planning));
	chosen = replan_not_in(plain, rewritten, copy, call, comments);
	if (chosen == plain && plain->survey != NULL)
		survey_not_in(plain, rewritten, copy, call, comments);
	return chosen;
}

/*
 * Citus runs several shards' queries at once, which keeps a node's cores busy, and bhj is often
 * through a shard in the time that it takes to start workers.  So a bhj plan keeps its workers
 * only if they save much.  This is not in the paths' costs, where it would favour stock's joins.
 */
static Planning *
plan_shard_query(Query *parse, const PlannerCall *call, List *comments)
{
	Planning *parallel = plan_statement(copyObject(parse), call, comments);
	PlannerCall serial_call = *call;
	Planning *serial;
	Cost saving;

	if (parallel->joins.all == 0 || !parallel->plan->parallelModeNeeded)
		return parallel;

	serial_call.cursor_options &= ~CURSOR_OPT_PARALLEL_OK;
	serial = plan_statement(parse, &serial_call, comments);
	saving = serial->plan->planTree->total_cost - parallel->plan->planTree->total_cost;
	if (serial->joins.all > 0 && saving < MIN_SHARD_SAVING * parallel_setup_cost)
		return serial;
	return parallel;
}

/* A cursor that stock's plan would let scroll is planned as if it were declared with SCROLL. */
static Planning *
plan_cursor(Query *parse, const PlannerCall *call, List *comments)
{
	Planning *forward = plan_statement(copyObject(parse), call, comments);
	PlannerCall scroll_call = *call;

	if (forward->joins.all == 0 || ExecSupportsBackwardScan(forward->plan->planTree) ||
		!ExecSupportsBackwardScan(call_planner(NULL, copyObject(parse), call)->planTree))
		return forward;

	scroll_call.cursor_options |= CURSOR_OPT_SCROLL;
	return plan_statement(parse, &scroll_call, comments);
}

/* A quick test that lets the simplest statements pass; it errs towards true. */
static bool
may_have_join(const Query *parse)
{
	if (parse->hasSubLinks || parse->cteList != NIL || list_length(parse->rtable) > 1)
		return true;
	return parse->rtable != NIL &&
		   linitial_node(RangeTblEntry, parse->rtable)->rtekind != RTE_RELATION;
}

static PlannedStmt *
bhj_planner(Query *parse, const char *query_string, int cursor_options, ParamListInfo params)
{
	PlannerCall call = {query_string, cursor_options, params};
	Planning *chosen;
	List *comments;

	if (!bhj_enable && !is_surveyed(&call))
		return call_planner(NULL, parse, &call);

	comments = bhj_enable ? bhj_find_hint_comments(parse, query_string, &current_utility) : NIL;
	if ((comments == NIL && !may_have_join(parse)) || !bhj_is_installed() ||
		bhj_is_left_to_citus(parse))
		return call_planner(NULL, parse, &call);

	if (bhj_cursor_may_scroll(cursor_options))
		chosen = plan_cursor(parse, &call, comments);
	else if (parallel_setup_cost > 0 && bhj_is_citus_connection())
		chosen = plan_shard_query(parse, &call, comments);
	else
		chosen = plan_statement(parse, &call, comments);

	if (chosen->steering.hints != NULL)
		bhj_report_hints(chosen->steering.hints, query_string, &current_utility);
	if (chosen->survey != NULL)
		surveyed_call->survey = chosen->survey;
	return chosen->plan;
}

/* Plans a statement as any other, and lists the BhjCandidates of its joins, even if bhj is off. */
PlannedStmt *
bhj_plan_surveyed(Query *parse, const char *query_string, List **candidates)
{
	SurveyedCall *outer = surveyed_call;
	SurveyedCall call = {query_string};
	PlannedStmt *plan;

	surveyed_call = &call;
	PG_TRY();
	{
		plan = pg_plan_query(parse, query_string, CURSOR_OPT_PARALLEL_OK, NULL);
	}
	PG_FINALLY();
	{
		surveyed_call = outer;
	}
	PG_END_TRY();

	*candidates = call.survey != NULL ? bhj_survey_finish(call.survey) : NIL;
	return plan;
}

/* NULL unless the statement being planned is bhj.advise()'s. */
BhjSurvey *
bhj_current_survey(void)
{
	return current_planning != NULL ? current_planning->survey : NULL;
}

static void
bhj_join_pathlist(PlannerInfo *root, RelOptInfo *joinrel, RelOptInfo *outerrel,
				  RelOptInfo *innerrel, JoinType jointype, JoinPathExtraData *extra)
{
	BhjJoinRequest request = {root, joinrel, outerrel, innerrel, jointype, extra, BHJ_BY_COST};

	if (previous_join_pathlist)
		previous_join_pathlist(root, joinrel, outerrel, innerrel, jointype, extra);

	if (bhj_current_survey() != NULL)
		bhj_survey_pairing(current_planning->survey, &current_planning->steering, &request);
	if (current_planning != NULL && bhj_enable)
		bhj_steer_join(&current_planning->steering, &request);
}

static void
bhj_upper_paths(PlannerInfo *root, UpperRelationKind stage, RelOptInfo *input_rel,
				RelOptInfo *output_rel, void *extra)
{
	Planning *planning = current_planning;

	if (previous_upper_paths)
		previous_upper_paths(root, stage, input_rel, output_rel, extra);

	if (planning == NULL)
		return;

	if (stage == UPPERREL_GROUP_AGG && planning->steering.offered)
		bhj_add_aggregate_paths(root, input_rel, output_rel, extra);
	else if (stage == UPPERREL_DISTINCT && planning->steering.offered)
		bhj_add_distinct_paths(root, input_rel, output_rel);
	else if (stage == UPPERREL_FINAL)
	{
		if (planning->steering.hints != NULL)
			bhj_note_followed_hints(&planning->steering, root);
		if (planning->survey != NULL)
			bhj_survey_level(planning->survey, planning->steering.hints, root);
		if (planning->has_not_in && bhj_not_in_is_guard(root))
			planning->not_in_is_guard = true;
	}
}

/* The query inside EXPLAIN, DECLARE and the like does not know its place in the text. */
static void
bhj_utility(PlannedStmt *statement, const char *query_string, bool read_only_tree,
			ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
			DestReceiver *dest, QueryCompletion *completion)
{
	ProcessUtility_hook_type next = previous_utility ? previous_utility : standard_ProcessUtility;
	BhjUtilityCall outer = current_utility;

	current_utility.tag = nodeTag(statement->utilityStmt);
	current_utility.query_string = query_string;
	current_utility.location = statement->stmt_location;
	current_utility.length = statement->stmt_len;
	PG_TRY();
	{
		next(statement, query_string, read_only_tree, context, params, environment, dest,
			 completion);
	}
	PG_FINALLY();
	{
		current_utility = outer;
	}
	PG_END_TRY();
}

void
bhj_install_planner_hooks(void)
{
	previous_planner = planner_hook;
	planner_hook = bhj_planner;
	previous_join_pathlist = set_join_pathlist_hook;
	set_join_pathlist_hook = bhj_join_pathlist;
	previous_upper_paths = create_upper_paths_hook;
	create_upper_paths_hook = bhj_upper_paths;
	previous_utility = ProcessUtility_hook;
	ProcessUtility_hook = bhj_utility;
}
