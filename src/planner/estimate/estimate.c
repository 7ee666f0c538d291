/*
 * estimate.c
 *	  Lays out, in figures, the table that a build side will become.
 *
 * This follows table/rows.c and table/build.c step by step, with a bound on the rows and a profile
 * of each column in place of the rows themselves.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/memutils.h"
#include "utils/selfuncs.h"

#include "executor/plan.h"
#include "planner/estimate/internal.h"

/* How near the rows must be to the combinations of their keys to be taken for one of each. */
#define GRID_TOLERANCE 0.02

/* In the order of BhjGround.  variable_join.c names the last itself. */
static const char *const ground_names[] = {
	"statistics",	   "size on disk",	"remote estimate",
	"known row count", "declared rows", "corrected row count",
	"subquery plan",   "limit",			"opaque filter ignored",
	"expanded width",
};

typedef struct Sizes
{
	double input_rows; /* those with no null key */
	double rows;	   /* after duplicates are dropped */
	double collected;
	double table;
	List *width_owners;
} Sizes;

/* Strings are made once, as this is called for every pairing of relations. */
static const char *
describe(int grounds)
{
	static const char *descriptions[1 << lengthof(ground_names)];

	if (descriptions[grounds] == NULL)
	{
		StringInfoData text;

		initStringInfo(&text);
		for (size_t i = 0; i < lengthof(ground_names); i++)
		{
			if (grounds & (1 << i))
				appendStringInfo(&text, "%s%s", text.len > 0 ? ", " : "", ground_names[i]);
		}
		descriptions[grounds] =
			MemoryContextStrdup(TopMemoryContext, text.len > 0 ? text.data : "none");
	}
	return descriptions[grounds];
}

static int
code_width(double count)
{
	return bhj_code_width((uint64) Min(Max(count - 1, 0), (double) PG_UINT32_MAX + 1));
}

static BhjProfile
column_profile(const BhjBuildSide *side, Node *expression, double rows)
{
	BhjProfile profile =
		bhj_profile(side->root, expression, side->flatten ? BHJ_FORM_FLAT : BHJ_FORM_STORED);

	bhj_resize_profile(&profile, rows);
	return profile;
}

/*
 * The values that a column copies.  They are shared until the dictionary overflows, which takes the
 * longer the more they repeat.
 */
static double
copied_values(const BhjProfile *profile)
{
	double values = bhj_profile_values(profile);

	if (profile->distinct <= BHJ_MAX_DICTIONARY)
		return ceil(profile->distinct);
	return BHJ_MAX_DICTIONARY +
		   values * pow(1 - BHJ_MAX_DICTIONARY / profile->distinct, profile->distinct / values);
}

static void
add_column(Sizes *sizes, const BhjProfile *profile, bool stored)
{
	double numbers = bhj_profile_positions(profile);
	double rest = profile->null_fraction > 0 ? sizes->input_rows / BITS_PER_BYTE + 1 : 0;

	if (profile->width > 0)
	{
		bool dictionary = profile->distinct <= BHJ_MAX_DICTIONARY;
		double heap = copied_values(profile) * profile->width;

		numbers = dictionary ? profile->distinct : heap;
		if (!list_member_ptr(sizes->width_owners, profile->width_owner))
			rest += heap;
		if (profile->width_owner != NULL && stored)
			sizes->width_owners = lappend(sizes->width_owners, (void *) profile->width_owner);
		if (dictionary)
		{
			rest += profile->distinct * sizeof(uint32);
			sizes->collected += profile->distinct * BHJ_ENTRY_MAP_BYTES;
		}
	}

	/* While rows come in, the codes have as much room below the first numbers as above them. */
	sizes->collected +=
		rest + sizes->input_rows * Min(code_width(numbers * 2), Max(code_width(numbers), 4));
	if (stored)
		sizes->table += rest + Max(sizes->rows, 1) * code_width(numbers);
}

static Node *
key_of(Node *clause)
{
	return bhj_strip_labels(lsecond(castNode(OpExpr, clause)->args));
}

static bool
is_key(const BhjBuildSide *side, Node *expression)
{
	ListCell *cell;

	foreach(cell, side->hash_clauses)
	{
		if (equal(key_of(lfirst(cell)), bhj_strip_labels(expression)))
			return true;
	}
	return false;
}

static bool
is_output(const BhjBuildSide *side, Node *key)
{
	ListCell *cell;

	foreach(cell, side->columns)
	{
		if (equal(bhj_strip_labels(lfirst(cell)), key))
			return true;
	}
	return false;
}

static bool
keys_cover_unique_index(const BhjBuildSide *side)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	if (side->rel->indexlist == NIL)
		return false;
	foreach(cell, side->hash_clauses)
	{
		Var *key = (Var *) key_of(lfirst(cell));

		if (IsA(key, Var) && key->varattno > 0)
			columns = bms_add_member(columns, key->varattno);
	}
	foreach(cell, side->rel->indexlist)
	{
		IndexOptInfo *index = lfirst(cell);
		bool covered = index->unique && (index->indpred == NIL || index->predOK);

		for (int i = 0; i < index->nkeycolumns && covered; i++)
			covered = index->indexkeys[i] > 0 && bms_is_member(index->indexkeys[i], columns);
		if (covered)
			return true;
	}
	return false;
}

/* The distinct keys in so many rows. */
static double
count_keys(const BhjBuildSide *side, const BhjProfile *keys, double rows)
{
	int nkeys = list_length(side->hash_clauses);
	double combinations = 1;

	for (int i = 0; i < nkeys; i++)
	{
		if (bhj_profile_is_unique(&keys[i]))
			return rows;
		combinations *= keys[i].distinct;
	}
	if (nkeys == 1)
		return combinations;
	if (keys_cover_unique_index(side) || fabs(rows - combinations) <= rows * GRID_TOLERANCE)
		return rows;

	/* CREATE STATISTICS may have counted them. */
	if (side->rel->statlist != NIL)
	{
		List *expressions = NIL;
		ListCell *cell;

		foreach(cell, side->hash_clauses)
			expressions = lappend(expressions, key_of(lfirst(cell)));
		return estimate_num_groups(side->root, expressions, rows, NULL, NULL);
	}
	return -combinations * expm1(-rows / combinations);
}

static BhjLayout
choose_layout(const BhjBuildSide *side, const BhjProfile *keys, double rows, double nkeys,
			  double *positions)
{
	Size limit = bhj_runtime_limit(false, 1);
	bool dense = true;
	ListCell *cell;

	*positions = 1;
	foreach(cell, side->hash_clauses)
	{
		OpExpr *clause = lfirst(cell);
		const BhjProfile *key = &keys[foreach_current_index(cell)];

		if (key->width > 0 || bhj_key_kind(clause->opno, clause->inputcollid) != BHJ_KEY_WORD)
			return BHJ_LAYOUT_HASH;
		*positions *= bhj_profile_positions(key);
		dense &= key->dense;
	}
	if (dense &&
		(list_length(side->hash_clauses) == 1 || nkeys >= *positions * (1 - GRID_TOLERANCE)))
		return BHJ_LAYOUT_ARRAY;
	return bhj_suits_bitmap(*positions, rows, limit) ? BHJ_LAYOUT_BITMAP : BHJ_LAYOUT_HASH;
}

/* The index's formulas count in 32 bits; a table with more rows grows in proportion. */
static double
scale_down(double rows)
{
	return Max(rows / BHJ_MAX_ROWS, 1);
}

/* Adds the index, and returns the least limit under which bhj_table_draft would make it. */
static double
add_index(Sizes *sizes, const BhjEstimate *estimate, double positions, bool has_outputs)
{
	double scale = scale_down(sizes->input_rows);
	uint32 nkeys = (uint32) (estimate->keys / scale);
	uint32 capacity =
		(uint32) (Min(sizes->input_rows, estimate->keys * 2 + BHJ_BATCH_ROWS) / scale);
	double starts = sizes->rows > estimate->keys ? (estimate->keys + 1) * sizeof(uint32) : 0;
	double places = sizes->input_rows * sizeof(uint32);
	double hashing = 0;
	double work = starts;

	if (estimate->layout == BHJ_LAYOUT_HASH)
	{
		sizes->table += scale * (double) bhj_index_size(BHJ_LAYOUT_HASH, 0, nkeys);
		hashing = scale * (double) bhj_hashing_size((uint32) (sizes->input_rows / scale), capacity);
		work += places + scale * capacity * sizeof(uint32);
	}
	else
	{
		uint32 npositions = (uint32) Min(positions, PG_INT32_MAX);

		sizes->table += (double) bhj_index_size(estimate->layout, npositions, 0);
		work += (double) bhj_index_size(BHJ_LAYOUT_BITMAP, npositions, 0);
		work += has_outputs || starts > 0 ? places : 0;
	}
	sizes->table += starts;

	if (sizes->input_rows > BHJ_MAX_ROWS)
		return INFINITY;
	return Max(Max(sizes->collected, sizes->table),
			   (sizes->collected + Max(hashing, sizes->table + work) - BHJ_BUILD_SLACK) / 2);
}

BhjEstimate
bhj_estimate_broadcast(const BhjBuildSide *side)
{
	BhjRowBound bound = bhj_bound_rows(side->root, side->rel);
	BhjEstimate estimate = {.bounded = isfinite(bound.rows), .grounds = bound.grounds};
	double rows = estimate.bounded ? bound.rows : side->path->rows;
	int ncolumns = list_length(side->hash_clauses);
	BhjProfile *keys = palloc(ncolumns * sizeof(BhjProfile));
	Sizes sizes = {.input_rows = rows};
	double positions;
	ListCell *cell;

	/* Rows with a null key are dropped. */
	foreach(cell, side->hash_clauses)
	{
		BhjProfile *key = &keys[foreach_current_index(cell)];

		*key = column_profile(side, key_of(lfirst(cell)), rows);
		sizes.input_rows *= 1 - key->null_fraction;
		key->rows = bhj_profile_values(key);
		key->null_fraction = 0;
		estimate.grounds |= key->grounds;
	}
	estimate.keys = Min(count_keys(side, keys, sizes.input_rows), sizes.input_rows);
	if (estimate.keys > sizes.input_rows - 0.5)
		estimate.keys = sizes.input_rows;
	sizes.rows = side->distinct ? estimate.keys : sizes.input_rows;
	estimate.layout = choose_layout(side, keys, sizes.input_rows, estimate.keys, &positions);

	foreach(cell, side->hash_clauses)
		add_column(&sizes, &keys[foreach_current_index(cell)],
				   estimate.layout == BHJ_LAYOUT_HASH || is_output(side, key_of(lfirst(cell))));
	foreach(cell, side->columns)
	{
		Var *var = lfirst(cell);
		double before = sizes.table;
		BhjProfile profile;

		if (is_key(side, lfirst(cell)))
			continue;
		profile = column_profile(side, lfirst(cell), sizes.input_rows);
		add_column(&sizes, &profile, true);
		estimate.grounds |= profile.grounds;
		ncolumns++;
		if (IsA(var, Var) && sizes.table - before > estimate.widest_bytes)
		{
			estimate.widest_relid = var->varno;
			estimate.widest_column = var->varattno;
			estimate.widest_bytes = sizes.table - before;
		}
	}
	pfree(keys);

	sizes.table += (double) bhj_header_size(ncolumns);
	estimate.limit_needed = add_index(&sizes, &estimate, positions, side->columns != NIL);
	estimate.bytes = sizes.table;
	estimate.rows = sizes.input_rows;
	if (!estimate.bounded)
		estimate.grounds = 0;
	estimate.basis = describe(estimate.grounds);
	return estimate;
}
