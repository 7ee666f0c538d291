/*
 * prune.c
 *	  Tells whether a partition can hold any of a join's build keys.
 *
 * The partition's constraint is evaluated on the keys as if they were its rows, which serves
 * range, list, hash, default and nested partitions alike.  A key may stand in for a row if the
 * two are equal only when identical, or if the partitioning has the join's notion of equality.
 * Where trying every key would take a fair share of the time of the scan itself, only the range
 * from the least key to the greatest is compared with the constraint.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/partcache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "executor/exchange.h"
#include "executor/prune.h"

/* How many keys may be tried, for each page of the partition and in any case. */
#define KEYS_PER_PAGE 16
#define LEAST_KEYS BHJ_BATCH_ROWS

typedef struct Source
{
	BhjKeyFilter *filter;
	const int *columns;
	bool tried; /* in this scan */
} Source;

typedef struct Pruning
{
	Relation partition;
	EState *estate; /* a scratch one, so that nothing is left behind or compiled */
	List *clauses;
	const BhjProbe *probe;
	const int *columns; /* of the partition, by key */

	/* The keys that can stand in for a row's value, and their columns. */
	Bitmapset *usable_keys;
	Bitmapset *usable_columns;

	uint32 next; /* position in a bitmap, otherwise key number */
	uint32 numbers[BHJ_BATCH_ROWS];
} Pruning;

static Form_pg_attribute
attribute_of(const Pruning *pruning, int key)
{
	return TupleDescAttr(RelationGetDescr(pruning->partition), pruning->columns[key]);
}

/* Does a partitioned table put all values that a clause finds equal into the same partition? */
static bool
keeps_equals_together(Oid table, const char *column, const OpExpr *clause, bool any_collation)
{
	Relation relation = table_open(table, NoLock);
	PartitionKey key = RelationGetPartitionKey(relation);
	AttrNumber attnum = get_attnum(table, column);
	int next_expr = 0;
	bool agrees = true;

	for (int i = 0; i < key->partnatts; i++)
	{
		int keyed = key->partattrs[i];

		/* A cast that only relabels the column passes for the column in the constraint. */
		if (keyed == InvalidAttrNumber)
			keyed = bhj_plain_column(list_nth(key->partexprs, next_expr++)) + 1;
		if (keyed == attnum)
			agrees &= op_in_opfamily(clause->opno, key->partopfamily[i]) &&
					  (any_collation || key->partcollation[i] == clause->inputcollid);
	}
	table_close(relation, NoLock);
	return agrees;
}

static bool
can_stand_in(const Pruning *pruning, int key, List *ancestors)
{
	BhjKeyKind kind = pruning->probe->keys[key].kind;
	const OpExpr *clause = list_nth_node(OpExpr, pruning->clauses, key);
	Oid probe_type;
	Oid build_type;
	ListCell *cell;

	if (kind != BHJ_KEY_PADDED && kind != BHJ_KEY_OTHER)
		return true;

	op_input_types(clause->opno, &probe_type, &build_type);
	foreach(cell, ancestors)
	{
		if (!keeps_equals_together(lfirst_oid(cell), NameStr(attribute_of(pruning, key)->attname),
								   clause, kind == BHJ_KEY_PADDED))
			return false;
	}
	return probe_type == build_type;
}

/* A partition key that is an expression might fail on a value that no row has. */
static bool
is_unknown(Node *operand, Pruning *pruning)
{
	int column;

	if (operand == NULL || !contain_var_clause(operand))
		return false;
	if (IsA(operand, List))
		return expression_tree_walker(operand, is_unknown, pruning);
	column = bhj_plain_column((Expr *) operand);
	return column < 0 || !bms_is_member(column, pruning->usable_columns);
}

/* Replaces each test that needs more than the keys by the outcome that lets most rows in. */
static Expr *
weaken(Pruning *pruning, Expr *clause, bool favorable)
{
	const BoolExpr *junction = (const BoolExpr *) clause;
	List *args = NIL;
	ListCell *cell;

	if (!IsA(clause, BoolExpr))
		return expression_tree_walker((Node *) clause, is_unknown, pruning) ?
				   (Expr *) makeBoolConst(favorable, false) :
				   clause;

	foreach(cell, junction->args)
		args = lappend(args, weaken(pruning, lfirst(cell), favorable != is_notclause(clause)));
	return makeBoolExpr(junction->boolop, args, -1);
}

/*
 * Core locks the ancestors to make a partition's constraint.  A query of just the partition must
 * not wait for those locks.
 */
static bool
lock_ancestors(List *ancestors)
{
	ListCell *cell;

	foreach(cell, ancestors)
	{
		if (!ConditionalLockRelationOid(lfirst_oid(cell), AccessShareLock))
			return false;
	}
	return ancestors != NIL;
}

/* The greatest value of a column that is passed by value. */
static int64
greatest_word(Form_pg_attribute attribute)
{
	return PG_INT64_MAX >> (BITS_PER_BYTE * (sizeof(int64) - attribute->attlen));
}

static Expr *
make_bound(Form_pg_attribute attribute, Oid type, StrategyNumber strategy, int64 value)
{
	Oid family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int64 greatest = greatest_word(attribute);
	Expr *column = (Expr *) makeVar(1, attribute->attnum, attribute->atttypid, attribute->atttypmod,
									InvalidOid, 0);
	Const *bound = makeConst(type, -1, InvalidOid, attribute->attlen,
							 Int64GetDatum(Max(Min(value, greatest), -greatest - 1)), false, true);

	if (type != attribute->atttypid)
		column = (Expr *) makeRelabelType(column, type, -1, InvalidOid, COERCE_IMPLICIT_CAST);
	return make_opclause(get_opfamily_member(family, type, type, strategy), BOOLOID, false, column,
						 (Expr *) bound, InvalidOid, InvalidOid);
}

static bool
range_is_refuted(const Pruning *pruning, Expr *constraint)
{
	List *bounds = NIL;

	for (int key = 0; key < pruning->probe->nkeys; key++)
	{
		const BhjColumnHeader *keys = &pruning->probe->table->header->columns[key];
		Form_pg_attribute attribute = attribute_of(pruning, key);
		Oid type = getBaseType(attribute->atttypid);

		if (pruning->probe->keys[key].kind != BHJ_KEY_WORD)
			continue;

		/* These sort as their words do. */
		if (type != INT2OID && type != INT4OID && type != INT8OID && type != DATEOID &&
			type != TIMEOID && type != TIMESTAMPOID && type != TIMESTAMPTZOID)
			continue;
		bounds =
			lappend(bounds, make_bound(attribute, type, BTGreaterEqualStrategyNumber, keys->min));
		bounds = lappend(bounds, make_bound(attribute, type, BTLessEqualStrategyNumber,
											(int64) (keys->min + keys->range)));
	}
	return predicate_refuted_by(list_make1(constraint), bounds, false);
}

/* Puts the next keys' positions, or in a hash table their first rows, in pruning->numbers. */
static int
next_keys(Pruning *pruning)
{
	const BhjTable *table = pruning->probe->table;
	const BhjTableHeader *header = table->header;
	bool by_row = header->layout == BHJ_LAYOUT_HASH && table->starts != NULL;
	int count = 0;

	if (header->layout != BHJ_LAYOUT_BITMAP)
	{
		for (; count < BHJ_BATCH_ROWS && pruning->next < header->nkeys; pruning->next++)
			pruning->numbers[count++] = by_row ? table->starts[pruning->next] : pruning->next;
		return count;
	}

	for (; count + 32 <= BHJ_BATCH_ROWS && pruning->next < header->npositions; pruning->next += 32)
	{
		for (uint32 bits = table->bitmap[pruning->next / 32].bits; bits != 0; bits &= bits - 1)
			pruning->numbers[count++] = pruning->next + pg_rightmost_one_pos32(bits);
	}
	return count;
}

/* Reads one key column.  Positions are taken apart from the last key to the first. */
static void
read_key(Pruning *pruning, int key, BhjSelection selection, BhjVector space)
{
	const BhjTable *table = pruning->probe->table;
	const BhjColumnHeader *column = &table->header->columns[key];
	uint32 size = (uint32) column->range + 1;

	if (table->header->layout == BHJ_LAYOUT_HASH)
	{
		bhj_column_read(&table->columns[key], pruning->numbers, selection, space);
		return;
	}
	bhj_foreach_row(row, selection)
	{
		space.values[row] = (uint64) column->min + pruning->numbers[row] % size;
		pruning->numbers[row] /= size;
	}
}

/* A key of a wider integer type may be more than the column can hold. */
static BhjSelection
select_fitting(Form_pg_attribute attribute, const Datum *values, BhjSelection selection)
{
	int64 greatest = greatest_word(attribute);
	BhjSelection fitting = {selection.rows, 0};

	bhj_foreach_row(row, selection)
		bhj_select_if(&fitting, row,
					  (int64) values[row] <= greatest && (int64) values[row] >= -greatest - 1);
	return fitting;
}

static BhjVector
fetch_key(BhjColumn *column, const BhjBatch *batch)
{
	return (BhjVector){column->space.values, NULL};
}

static BhjExpr *
compile(const Pruning *pruning, Expr *constraint)
{
	ScanState *node = palloc0(sizeof(ScanState));

	node->ps.state = pruning->estate;
	ExecAssignExprContext(pruning->estate, &node->ps);
	ExecInitScanTupleSlot(pruning->estate, node,
						  CreateTupleDescCopy(RelationGetDescr(pruning->partition)),
						  &TTSOpsVirtual);
	return bhj_expr_compile(bhj_expr_scope(node, false), constraint);
}

static bool
any_key_satisfies(Pruning *pruning, Expr *constraint)
{
	int natts = RelationGetNumberOfAttributes(pruning->partition);
	BhjColumn **columns = palloc0(natts * sizeof(BhjColumn *));
	BhjExpr *test = compile(pruning, constraint);
	BhjBatchMaker *maker = palloc(sizeof(BhjBatchMaker));
	int count;

	for (int key = 0; key < pruning->probe->nkeys; key++)
	{
		BhjColumn *column = bhj_column_create(sizeof(BhjColumn), fetch_key);

		column->space = bhj_vector_create(CurrentMemoryContext);
		columns[pruning->columns[key]] = column;
	}
	bhj_batch_maker_init(maker, columns);

	while ((count = next_keys(pruning)) > 0)
	{
		BhjBatch *batch = bhj_batch_begin(maker);

		batch->selection = bhj_select_all(maker->rows, count);
		for (int key = pruning->probe->nkeys - 1; key >= 0 && batch->selection.count > 0; key--)
		{
			BhjVector space = columns[pruning->columns[key]]->space;

			if (!bms_is_member(key, pruning->usable_keys))
				continue;
			read_key(pruning, key, batch->selection, space);
			if (pruning->probe->keys[key].kind == BHJ_KEY_WORD)
				batch->selection =
					select_fitting(attribute_of(pruning, key), space.values, batch->selection);
		}
		bhj_expr_filter(test, batch);
		if (batch->selection.count > 0)
			return true;
	}
	return false;
}

static bool
is_ruled_out(Pruning *pruning)
{
	Relation partition = pruning->partition;
	List *ancestors = get_partition_ancestors(RelationGetRelid(partition));
	Expr *constraint;

	if (!lock_ancestors(ancestors))
		return false;

	for (int key = 0; key < pruning->probe->nkeys; key++)
	{
		if (!can_stand_in(pruning, key, ancestors))
			continue;
		pruning->usable_keys = bms_add_member(pruning->usable_keys, key);
		pruning->usable_columns = bms_add_member(pruning->usable_columns, pruning->columns[key]);
	}
	constraint = weaken(pruning, make_ands_explicit(RelationGetPartitionQual(partition)), true);
	constraint = expression_planner(constraint);
	if (!contain_var_clause((Node *) constraint))
		return false;

	if (pruning->probe->table->header->nkeys >
		LEAST_KEYS + (uint64) RelationGetNumberOfBlocks(partition) * KEYS_PER_PAGE)
		return range_is_refuted(pruning, constraint);

	/* A constraint is never null where its columns are not. */
	return !any_key_satisfies(pruning, constraint);
}

static bool
try_source(Relation partition, const Source *source)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Pruning pruning = {partition, estate, source->filter->clauses, source->filter->probe,
					   source->columns};
	bool ruled_out = is_ruled_out(&pruning);

	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
	return ruled_out;
}

/* The filter's keys are compared with these columns of the scan's table. */
void
bhj_pruner_add(BhjPruner *pruner, BhjKeyFilter *filter, const int *columns)
{
	Source *source;

	if (!pruner->scan->ss_currentRelation->rd_rel->relispartition)
		return;
	source = palloc(sizeof(Source));
	*source = (Source){filter, columns};
	pruner->sources = lappend(pruner->sources, source);
	filter->sees_partitions = true;
}

/* To be asked before each batch, since a join may build only after it has had the first. */
bool
bhj_pruner_rules_out(BhjPruner *pruner)
{
	ListCell *cell;

	foreach(cell, pruner->sources)
	{
		Source *source = lfirst(cell);

		if (source->tried || !source->filter->active)
			continue;
		source->tried = true;
		if (try_source(pruner->scan->ss_currentRelation, source))
		{
			bhj_exchange_note_pruned(source->filter->exchange, pruner->scan->ps.plan);
			return true;
		}
	}
	return false;
}

void
bhj_pruner_rescan(BhjPruner *pruner)
{
	ListCell *cell;

	foreach(cell, pruner->sources)
		((Source *) lfirst(cell))->tried = false;
}
