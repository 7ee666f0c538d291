/*
 * report.c
 *	  Warns about the hints that a plan does not follow.
 *
 * A comment was written for its statement, so whatever goes wrong with it is reported.  bhj.hints
 * applies to every statement, most of which it was not written for, so it is mostly silent.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"

#include "planner/citus.h"
#include "planner/hints/hint.h"

/* Is there a BROADCAST hint that names something in the statement? */
bool
bhj_has_broadcast_hint(const BhjHintSet *set)
{
	ListCell *cell;

	foreach(cell, set != NULL ? set->hints : NIL)
	{
		BhjHint *hint = lfirst(cell);

		if (hint->kind == BHJ_HINT_BROADCAST && hint->progress != BHJ_HINT_UNMATCHED)
			return true;
	}
	return false;
}

int
bhj_count_followed_hints(const BhjHintSet *set)
{
	int count = 0;
	ListCell *cell;

	foreach(cell, set != NULL ? set->hints : NIL)
	{
		BhjHint *hint = lfirst(cell);

		count += hint->kind != BHJ_HINT_NO_BROADCAST && hint->progress == BHJ_HINT_FOLLOWED;
	}
	return count;
}

/* A discarded planning of the same statement may know better why a hint was not followed. */
void
bhj_adopt_refusals(BhjHintSet *set, const BhjHintSet *discarded)
{
	ListCell *cell;
	ListCell *discarded_cell;

	forboth(cell, set->hints, discarded_cell, discarded->hints)
	{
		BhjHint *hint = lfirst(cell);
		BhjHint *other = lfirst(discarded_cell);

		if (other->progress == BHJ_HINT_REFUSED && other->refusal != NULL &&
			hint->progress < BHJ_HINT_REFUSED)
			*hint = *other;
	}
}

static bool
names_existing_table(const BhjHint *hint)
{
	if (hint->schema == NULL)
		return OidIsValid(RelnameGetRelid(hint->name));
	return OidIsValid(get_relname_relid(hint->name, get_namespace_oid(hint->schema, true)));
}

/* Why the hint is not followed, as a lower-case phrase; NULL if it is. */
static const char *
obstacle(const BhjHint *hint)
{
	const char *outranked = "another hint takes priority";

	if (hint->progress == BHJ_HINT_UNMATCHED)
		return "the statement has no table or alias of that name";
	if (hint->kind == BHJ_HINT_NO_BROADCAST)
		return hint->progress == BHJ_HINT_REFUSED ? outranked : NULL;

	switch (hint->progress)
	{
		case BHJ_HINT_UNMATCHED:
		case BHJ_HINT_MATCHED:
			return "it is not joined to anything, or the planner removed the join";
		case BHJ_HINT_JOINED:
			return "the planner does not offer bhj a join with exactly that side";
		case BHJ_HINT_PAIRED:
			return "a semi join or anti join returns its rows, so it has to be the probe side";
		case BHJ_HINT_REFUSED:
			return hint->refusal;
		case BHJ_HINT_POSSIBLE:
			return outranked;
		case BHJ_HINT_FOLLOWED:
			break;
	}
	return NULL;
}

static int
errhint_source(bool from_setting)
{
	return from_setting ? errhint("The hint comes from the setting \"bhj.hints\".") : 0;
}

void
bhj_report_hints(const BhjHintSet *set, const char *query_string, const BhjUtilityCall *utility)
{
	/* Checks of foreign keys are PostgreSQL's own queries. */
	bool is_internal = InNoForceRLSOperation() || utility->tag == T_AlterTableStmt;
	bool is_clients_join =
		set->joins_user_table && query_string != NULL && debug_query_string != NULL &&
		strcmp(query_string, debug_query_string) == 0 && !bhj_is_citus_connection();
	ListCell *cell;

	foreach(cell, set->malformed)
	{
		BhjMalformedHint *malformed = lfirst(cell);

		if (!malformed->from_setting || is_clients_join)
			ereport(WARNING, (errcode(ERRCODE_SYNTAX_ERROR),
							  errmsg("ignoring invalid hint \"%s\"", malformed->text),
							  errdetail_internal("%s", malformed->reason),
							  errhint_source(malformed->from_setting)));
	}

	foreach(cell, set->hints)
	{
		BhjHint *hint = lfirst(cell);
		const char *reason = obstacle(hint);
		bool matched = hint->progress != BHJ_HINT_UNMATCHED;

		if (reason == NULL)
			continue;

		/* A name that is not in the statement and is no table either is probably misspelt. */
		if (hint->from_setting && (matched ? is_internal || hint->progress == BHJ_HINT_MATCHED :
											 !is_clients_join || names_existing_table(hint)))
			continue;

		ereport(WARNING, (errcode(matched ? ERRCODE_WARNING : ERRCODE_UNDEFINED_TABLE),
						  errmsg("cannot follow hint %s: %s", hint->label, reason),
						  errhint_source(hint->from_setting)));
	}
}
