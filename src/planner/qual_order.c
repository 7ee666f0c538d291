/*
 * qual_order.c
 *	  Puts a node's conditions in the order in which core would test them.
 *
 * One that guards another in a stock plan must do so in ours.  Core's order_qual_clauses is static.
 */
#include "postgres.h"

#include "optimizer/cost.h"
#include "optimizer/optimizer.h"

#include "planner/qual_order.h"

typedef struct RankedQual
{
	Node *clause;
	Index security_level;
	Cost cost;
	int position;
} RankedQual;

static int
compare_quals(const void *left, const void *right)
{
	const RankedQual *a = left;
	const RankedQual *b = right;

	if (a->security_level != b->security_level)
		return a->security_level < b->security_level ? -1 : 1;
	if (a->cost != b->cost)
		return a->cost < b->cost ? -1 : 1;
	return a->position - b->position;
}

static RankedQual
rank(PlannerInfo *root, Node *qual, int position)
{
	const RestrictInfo *restrictinfo = (RestrictInfo *) qual;
	QualCost cost;
	bool harmless;

	cost_qual_eval_node(&cost, qual, root);
	if (!IsA(qual, RestrictInfo))
		return (RankedQual){qual, 0, cost.per_tuple, position};

	harmless = restrictinfo->leakproof && cost.per_tuple < 10 * cpu_operator_cost;
	return (RankedQual){(Node *) restrictinfo->clause, harmless ? 0 : restrictinfo->security_level,
						cost.per_tuple, position};
}

/* Takes RestrictInfos or bare clauses, and returns bare ones. */
List *
bhj_order_quals(PlannerInfo *root, List *quals)
{
	int count = list_length(quals);
	RankedQual *ranked = palloc(count * sizeof(RankedQual));
	List *clauses = NIL;

	for (int i = 0; i < count; i++)
		ranked[i] = rank(root, list_nth(quals, i), i);
	qsort(ranked, count, sizeof(RankedQual), compare_quals);
	for (int i = 0; i < count; i++)
		clauses = lappend(clauses, ranked[i].clause);
	return clauses;
}
