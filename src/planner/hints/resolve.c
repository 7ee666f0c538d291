/*
 * resolve.c
 *	  Finds the relations that hints name.
 *
 * Names are matched before planning, because the planner flattens views, subqueries and CTEs and
 * keeps no record of which table came from which.  Each match is a "target", and every range table
 * entry at or under it is a member of that target.  The planner copies entries freely, so each
 * carries a number that leads back to its memberships.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/prep.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "compat.h"
#include "planner/citus.h"
#include "planner/hints/hint.h"
#include "settings.h"

/*
 * An entry's position in BhjHintSet.memberships, plus one.  It is kept in a field that core copies
 * for every kind of entry but reads only for joins, which need no number.
 */
#define ENTRY_NUMBER(rte) ((rte)->joinmergedcols)

typedef struct Resolver
{
	BhjHintSet *set;
	List *visited_ctes;
	int sources; /* the tables, functions and so on seen so far */
	bool has_user_table;
} Resolver;

/* A query level that is being visited. */
typedef struct Scope
{
	Resolver *resolver;
	struct Scope *parent;
	Query *query;
	Bitmapset *targets; /* of which all of this query is a member */
	bool in_recursion;	/* this level or one around it has WITH RECURSIVE */
} Scope;

/* What all of a query's FROM list is a member of. */
typedef struct CommonTargets
{
	const Query *query;
	Bitmapset *targets;
} CommonTargets;

static void visit_query(Resolver *resolver, Scope *parent, Query *query, Bitmapset *targets);

/* The rewriter leaves an entry behind for each view that it expands, to check privileges by. */
static bool
is_nameable(const RangeTblEntry *rte)
{
	if (rte->rtekind == RTE_JOIN)
		return rte->alias != NULL;
	return rte->rtekind != RTE_RELATION || rte->relkind != RELKIND_VIEW;
}

static bool
has_alias(const RangeTblEntry *rte, const BhjHint *hint)
{
	return hint->schema == NULL && is_nameable(rte) &&
		   strcmp(rte->eref->aliasname, hint->name) == 0;
}

/* Is this the hint's table, view or CTE, under whatever alias? */
static bool
has_own_name(const RangeTblEntry *rte, const BhjHint *hint)
{
	Oid relation_id = rte->rtekind == RTE_SUBQUERY ? bhj_expanded_view(rte) : rte->relid;
	const char *name;

	if (rte->rtekind == RTE_CTE)
		return hint->schema == NULL && strcmp(rte->ctename, hint->name) == 0;
	if (!is_nameable(rte) || (name = get_rel_name(relation_id)) == NULL)
		return false;
	if (strcmp(name, hint->name) != 0 && !bhj_is_shard_name(name, hint->name))
		return false;
	return hint->schema == NULL ||
		   strcmp(get_namespace_name_or_temp(get_rel_namespace(relation_id)), hint->schema) == 0;
}

/* Returns the indexes of the entries that a hint names.  In "FROM t, t AS u", t is the first. */
static Relids
match_entries(const List *range_table, BhjHint *hint)
{
	Relids by_alias = NULL;
	Relids by_own_name = NULL;
	ListCell *cell;

	foreach(cell, range_table)
	{
		if (has_alias(lfirst(cell), hint))
			by_alias = bms_add_member(by_alias, foreach_current_index(cell) + 1);
		else if (has_own_name(lfirst(cell), hint))
			by_own_name = bms_add_member(by_own_name, foreach_current_index(cell) + 1);
	}
	if (by_alias != NULL || by_own_name != NULL)
		bhj_advance_hint(hint, BHJ_HINT_MATCHED);
	return by_alias != NULL ? by_alias : by_own_name;
}

/* Makes the targets of one query level.  Returns each entry's memberships, by range table index. */
static Bitmapset **
add_targets(const Scope *scope)
{
	BhjHintSet *set = scope->resolver->set;
	Query *query = scope->query;
	Bitmapset **memberships = palloc((list_length(query->rtable) + 1) * sizeof(Bitmapset *));
	ListCell *cell;

	for (int index = 1; index <= list_length(query->rtable); index++)
		memberships[index] = bms_copy(scope->targets);

	foreach(cell, set->hints)
	{
		Relids matches = match_entries(query->rtable, lfirst(cell));

		for (int match = -1; (match = bms_next_member(matches, match)) >= 0;)
		{
			Relids members = rt_fetch(match, query->rtable)->rtekind == RTE_JOIN ?
								 get_relids_for_join(query, match) :
								 bms_make_singleton(match);

			for (int index = -1; (index = bms_next_member(members, index)) >= 0;)
				memberships[index] = bms_add_member(memberships[index], list_length(set->targets));
			set->targets = lappend(set->targets, lfirst(cell));
		}
	}
	return memberships;
}

static ListCell *
find_cte(const Query *query, const char *name)
{
	ListCell *cell;

	foreach(cell, query->cteList)
		if (strcmp(lfirst_node(CommonTableExpr, cell)->ctename, name) == 0)
			return cell;
	return NULL;
}

static bool
changes_or_locks_rows(Node *node, void *context)
{
	Query *query = (Query *) node;

	if (node == NULL || !IsA(node, Query))
		return expression_tree_walker(node, changes_or_locks_rows, context);
	return query->commandType != CMD_SELECT || query->rowMarks != NIL ||
		   query_tree_walker(query, changes_or_locks_rows, context, 0);
}

/* Will the planner put the CTE's query in the place of each reference?  See SS_process_ctes(). */
static bool
is_inlined(const CommonTableExpr *cte)
{
	return (cte->ctematerialized == CTEMaterializeNever ||
			(cte->ctematerialized == CTEMaterializeDefault && cte->cterefcount == 1)) &&
		   !cte->cterecursive && !changes_or_locks_rows(cte->ctequery, NULL) &&
		   !contain_volatile_functions(cte->ctequery);
}

static void
visit_cte(Scope *owner, CommonTableExpr *cte, Bitmapset *targets)
{
	Resolver *resolver = owner->resolver;

	if (list_member_ptr(resolver->visited_ctes, cte))
		return;
	resolver->visited_ctes = lappend(resolver->visited_ctes, cte);
	visit_query(resolver, owner, castNode(Query, cte->ctequery), targets);
}

static void
visit_cte_reference(Scope *scope, RangeTblEntry *rte, Bitmapset *targets)
{
	Scope *owner = scope;
	ListCell *cell;
	CommonTableExpr *cte;

	for (Index level = 0; level < rte->ctelevelsup && owner != NULL; level++)
		owner = owner->parent;
	if (owner == NULL || (cell = find_cte(owner->query, rte->ctename)) == NULL)
		return;

	cte = lfirst(cell);
	if (!is_inlined(cte))
		return;

	/*
	 * To tell the inlined copies apart afterwards, give each reference a CTE of its own.  Not in a
	 * recursive query, though, whose work table may have only one reader.
	 */
	if (list_member_ptr(scope->resolver->visited_ctes, cte) && !owner->in_recursion)
	{
		Query *query = owner->query;

		cte = copyObject(cte);
		while (find_cte(query, cte->ctename) != NULL)
			cte->ctename = psprintf("%s'", cte->ctename);
		query->cteList =
			list_insert_nth(query->cteList, list_cell_number(query->cteList, cell) + 1, cte);
		rte->ctename = cte->ctename;
	}
	visit_cte(owner, cte, targets);
}

static void
visit_entry(Scope *scope, RangeTblEntry *rte, Bitmapset *targets)
{
	Resolver *resolver = scope->resolver;

	if (rte->rtekind == RTE_JOIN)
		return;

	resolver->set->memberships = lappend(resolver->set->memberships, targets);
	ENTRY_NUMBER(rte) = list_length(resolver->set->memberships);

	if (rte->rtekind == RTE_SUBQUERY)
		visit_query(resolver, scope, rte->subquery, targets);
	else if (rte->rtekind == RTE_CTE)
		visit_cte_reference(scope, rte, targets);
	else if (is_nameable(rte) &&
			 (rte->inFromCl || scope->query->commandType == CMD_UPDATE ||
			  scope->query->commandType == CMD_DELETE || scope->query->commandType == CMD_MERGE))
	{
		resolver->sources++;
		resolver->has_user_table |= rte->relid >= FirstNormalObjectId;
	}
}

static bool
visit_sublinks(Node *node, Scope *scope)
{
	if (node != NULL && IsA(node, Query))
	{
		visit_query(scope->resolver, scope, (Query *) node, scope->targets);
		return false;
	}
	return expression_tree_walker(node, visit_sublinks, scope);
}

static void
visit_query(Resolver *resolver, Scope *parent, Query *query, Bitmapset *targets)
{
	Scope scope = {resolver, parent, query, targets,
				   query->hasRecursive || (parent != NULL && parent->in_recursion)};
	Bitmapset **memberships = add_targets(&scope);
	ListCell *cell;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();

	foreach(cell, query->rtable)
		visit_entry(&scope, lfirst(cell), memberships[foreach_current_index(cell) + 1]);
	if (query->hasSubLinks)
		query_tree_walker(query, visit_sublinks, &scope,
						  QTW_IGNORE_RC_SUBQUERIES | QTW_IGNORE_JOINALIASES);

	/* Last first: a CTE can refer only to earlier ones, and references must be seen first. */
	for (int i = list_length(query->cteList) - 1; i >= 0; i--)
		visit_cte(&scope, list_nth(query->cteList, i), targets);
}

/*
 * Parses a statement's hint comments and bhj.hints, and marks what they name in the query, which
 * must be about to be planned.  Returns NULL if there is no text to parse.
 */
BhjHintSet *
bhj_resolve_hints(Query *query, List *comments)
{
	Resolver resolver = {0};
	ListCell *cell;

	if (comments == NIL && bhj_hints[0] == '\0')
		return NULL;

	resolver.set = palloc0(sizeof(BhjHintSet));
	foreach(cell, comments)
		bhj_parse_hints(resolver.set, lfirst(cell), false);
	bhj_parse_hints(resolver.set, bhj_hints, true);

	visit_query(&resolver, NULL, query, NULL);
	resolver.set->joins_user_table = resolver.sources > 1 && resolver.has_user_table;
	return resolver.set;
}

/*
 * The targets of which an entry is a member.  A subquery or CTE that was not flattened also stands
 * for what all of its FROM list is a member of, so that a hint can name the one table in it.
 * "levels" holds the entry's query and those around it, innermost first.  "seen" collects
 * CommonTargets, since the ways to reach a CTE can double with each CTE that reads it.
 */
static Bitmapset *
targets_of_entry(const BhjHintSet *set, const RangeTblEntry *rte, List *levels, List **seen)
{
	int number = ENTRY_NUMBER(rte);
	Bitmapset *own = NULL;
	CommonTargets *common;
	bool first = true;
	Query *inside = rte->subquery;
	ListCell *cell;

	check_stack_depth();
	if (number > 0 && number <= list_length(set->memberships))
		own = list_nth(set->memberships, number - 1);

	if (rte->rtekind == RTE_CTE && !rte->self_reference)
	{
		levels = list_copy_tail(levels, rte->ctelevelsup);
		if (levels != NIL && (cell = find_cte(linitial(levels), rte->ctename)) != NULL)
			inside = castNode(Query, lfirst_node(CommonTableExpr, cell)->ctequery);
	}
	if (inside == NULL || inside->commandType != CMD_SELECT)
		return own;

	foreach(cell, *seen)
	{
		common = lfirst(cell);
		if (common->query == inside)
			return bms_union(own, common->targets);
	}
	common = palloc0(sizeof(CommonTargets));
	common->query = inside;
	*seen = lappend(*seen, common);

	levels = lcons(inside, list_copy(levels));
	foreach(cell, inside->rtable)
	{
		RangeTblEntry *item = lfirst(cell);
		Bitmapset *targets;

		if (!item->inFromCl || item->rtekind == RTE_JOIN)
			continue;
		targets = targets_of_entry(set, item, levels, seen);
		common->targets = first ? targets : bms_intersect(common->targets, targets);
		first = false;
		if (bms_is_empty(common->targets))
			break;
	}
	return bms_union(own, common->targets);
}

static List *
append_side(List *sides, BhjHint *hint, Relids relids, const PlannerInfo *root)
{
	BhjHintedSide *side;

	if (relids == NULL || bms_equal(relids, root->all_baserels))
		return sides;

	side = palloc(sizeof(BhjHintedSide));
	side->hint = hint;
	side->relids = relids;
	bhj_advance_hint(hint, BHJ_HINT_JOINED);
	return lappend(sides, side);
}

/* Returns a BhjHintedSide for each target that is joined to something at this query level. */
List *
bhj_find_hinted_sides(BhjHintSet *set, PlannerInfo *root)
{
	Relids *members = palloc0(list_length(set->targets) * sizeof(Relids));
	List *levels = NIL;
	List *seen = NIL;
	List *sides = NIL;
	ListCell *cell;

	for (PlannerInfo *level = root; level != NULL; level = level->parent_root)
		levels = lappend(levels, level->parse);

	for (int index = -1; (index = bms_next_member(root->all_baserels, index)) >= 0;)
	{
		RangeTblEntry *rte = planner_rt_fetch(index, root);
		Bitmapset *targets = targets_of_entry(set, rte, levels, &seen);

		for (int target = -1; (target = bms_next_member(targets, target)) >= 0;)
			members[target] = bms_add_member(members[target], index);

		/* The tables of an inlined SQL function were not there to be matched before. */
		if (rte->rtekind == RTE_RELATION && ENTRY_NUMBER(rte) == 0)
			foreach(cell, set->hints)
				if (match_entries(list_make1(rte), lfirst(cell)) != NULL)
					sides = append_side(sides, lfirst(cell), bms_make_singleton(index), root);
	}

	foreach(cell, set->targets)
		sides = append_side(sides, lfirst(cell), members[foreach_current_index(cell)], root);
	return sides;
}
