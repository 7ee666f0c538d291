/*
 * distinct.c
 *	  Finds the different values that an aggregate's argument has in each group.
 *
 * This is one more grouping, whose keys are the argument and the number of the row's group.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "executor/distinct.h"
#include "executor/grouping.h"

#define VALUE_COLUMN 0
#define GROUP_COLUMN 1

typedef struct PairColumn
{
	BhjColumn column;
	BhjDistinct *owner;
} PairColumn;

struct BhjDistinct
{
	BhjExpr *argument;
	bool grouped;
	BhjGrouping *pairs;
	uint32 next_pair;

	BhjColumn *columns[2];
	BhjType types[2];
	const BhjBatch *input;
	const uint32 *groups;
};

static BhjVector
fetch_values(BhjColumn *column, const BhjBatch *pairs)
{
	BhjDistinct *self = ((PairColumn *) column)->owner;

	return self->argument->eval(self->argument, self->input, pairs->selection);
}

static const uint32 *
fetch_value_codes(BhjColumn *column, const BhjBatch *pairs)
{
	BhjDistinct *self = ((PairColumn *) column)->owner;

	return bhj_column_codes(self->input->columns[self->argument->column], self->input);
}

static BhjVector
fetch_groups(BhjColumn *column, const BhjBatch *pairs)
{
	const uint32 *groups = ((PairColumn *) column)->owner->groups;
	Datum *values = column->space.values;

	bhj_foreach_row(row, pairs->selection)
		values[row] = groups[row];
	return (BhjVector){values, NULL};
}

BhjDistinct *
bhj_distinct_create(const Aggref *aggref, BhjExpr *argument, bool grouped, Size memory_limit,
					uint64 *disk_bytes)
{
	BhjDistinct *self = palloc0(sizeof(BhjDistinct));
	Node *expr = (Node *) linitial_node(TargetEntry, aggref->args)->expr;
	int ncolumns = grouped ? 2 : 1;
	BhjKey *keys = palloc(2 * sizeof(BhjKey));
	BhjGroupSpec spec = {ncolumns, (int[]){VALUE_COLUMN, GROUP_COLUMN}, ncolumns, keys};

	self->argument = argument;
	self->grouped = grouped;
	self->columns[VALUE_COLUMN] = bhj_column_create(sizeof(PairColumn), fetch_values);
	self->columns[VALUE_COLUMN]->fetch_codes = fetch_value_codes;
	self->columns[GROUP_COLUMN] = bhj_column_create(sizeof(PairColumn), fetch_groups);
	for (int i = 0; i < (int) lengthof(self->columns); i++)
		((PairColumn *) self->columns[i])->owner = self;

	self->types[VALUE_COLUMN] = bhj_type(exprType(expr));
	self->types[GROUP_COLUMN] = bhj_type(INT4OID);
	bhj_init_group_key(&keys[VALUE_COLUMN], linitial(aggref->aggdistinct), expr);
	bhj_key_init_identity(&keys[GROUP_COLUMN], self->types[GROUP_COLUMN]);
	self->pairs = bhj_grouping_create(&spec, ncolumns, self->types, memory_limit, disk_bytes);
	return self;
}

static void
add_pairs(BhjDistinct *self, const BhjBatch *pairs)
{
	uint32 numbers[BHJ_BATCH_ROWS];
	BhjRow rows[BHJ_BATCH_ROWS];

	bhj_grouping_add(self->pairs, pairs, numbers, rows);
}

void
bhj_distinct_add(BhjDistinct *self, const BhjBatch *batch, BhjSelection selection,
				 const uint32 *groups)
{
	self->input = batch;
	self->groups = groups;
	if (self->argument->column >= 0)
		self->columns[VALUE_COLUMN]->dictionary =
			batch->columns[self->argument->column]->dictionary;
	add_pairs(self,
			  &(BhjBatch){bhj_next_id(), selection, self->columns, batch->memory, batch->kept});
}

/*
 * Once all rows have been added, returns each group once for each of its values that is not null,
 * and then BHJ_NO_KEY.  After that it is empty.
 */
uint32
bhj_distinct_next(BhjDistinct *self)
{
	const BhjGroups *pairs = self->pairs->groups;
	const BhjBatch *batch;

	for (;;)
	{
		while (self->next_pair < bhj_groups_count(pairs))
		{
			uint32 pair = self->next_pair++;
			bool isnull;

			CHECK_FOR_INTERRUPTS();
			bhj_group_value(pairs, pair, VALUE_COLUMN, &isnull);
			if (!isnull)
				return self->grouped ? bhj_group_value(pairs, pair, GROUP_COLUMN, &isnull) : 0;
		}

		self->next_pair = 0;
		if (!bhj_grouping_next_pass(self->pairs))
			return BHJ_NO_KEY;
		while ((batch = bhj_grouping_read(self->pairs)) != NULL)
			add_pairs(self, batch);
	}
}

void
bhj_distinct_reset(BhjDistinct *self)
{
	bhj_grouping_reset(self->pairs);
}
