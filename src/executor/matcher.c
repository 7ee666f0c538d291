/*
 * matcher.c
 *	  Joins one batch of probe rows to one table.
 *
 * Where each probe row gives at most one result and the key alone decides, the result is the probe
 * batch itself, narrowed and with the table's columns added: nothing is copied.  Otherwise the
 * candidates are laid out as batches of pairs for the join filter, and the probe rows that remain
 * to be given (the unmatched ones, or for a semi join the matched) follow in place.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "executor/matcher.h"

/* Pairs are written this many at once, wanted or not, which saves a badly predicted branch. */
#define PAIR_STRIDE 8

typedef struct BhjPairs
{
	BhjBatchMaker maker;
	BhjRow probe_rows[BHJ_BATCH_ROWS + PAIR_STRIDE];
	uint32 build_rows[BHJ_BATCH_ROWS + PAIR_STRIDE];

	/* The probe rows that have candidates left, and by row, which those are. */
	BhjSelection open;
	BhjRow open_rows[BHJ_BATCH_ROWS];
	uint32 next[BHJ_BATCH_ROWS];
	uint32 end[BHJ_BATCH_ROWS];
	int position; /* in open */
	uint32 quota; /* candidates to take from each row in this pass over open */
} BhjPairs;

/* A probe column in a batch of pairs. */
typedef struct PairColumn
{
	BhjColumn column;
	BhjMatcher *matcher;
	int index;
} PairColumn;

void
bhj_matcher_init(BhjMatcher *matcher, List *hash_clauses, int ntable_columns)
{
	int nkeys = list_length(hash_clauses);

	matcher->probe.nkeys = nkeys;
	matcher->probe.keys = palloc(nkeys * sizeof(BhjKey));
	for (int i = 0; i < nkeys; i++)
	{
		OpExpr *clause = list_nth_node(OpExpr, hash_clauses, i);

		bhj_check_execute(clause->opfuncid, GetUserId());
		bhj_key_init_probe(&matcher->probe.keys[i], clause->opno, clause->inputcollid);
		bhj_key_set_types(&matcher->probe.keys[i], exprType(linitial(clause->args)),
						  exprType(lsecond(clause->args)));
	}
	matcher->key_filter.probe = &matcher->probe;
	matcher->key_vectors = palloc(nkeys * sizeof(BhjVector));
	matcher->gather = bhj_gather_create(ntable_columns);
	matcher->in_place.columns =
		palloc0((matcher->nprobe_columns + matcher->nbuild_columns) * sizeof(BhjColumn *));
	for (int i = 0; i < matcher->nbuild_columns; i++)
	{
		if (matcher->table_columns[i] < 0)
			continue;
		matcher->in_place.columns[matcher->nprobe_columns + i] =
			matcher->gather->columns[matcher->table_columns[i]];
		matcher->reads_table = true;
	}
	matcher->memory = CurrentMemoryContext;
	matcher->max_pairs = BHJ_BATCH_ROWS;
}

/* The table is taken for the whole build side until in_chunks is set.  It may be NULL. */
void
bhj_matcher_use_table(BhjMatcher *matcher, const BhjTable *table)
{
	matcher->probe.table = table;
	matcher->step = BHJ_MATCH_DONE;
	matcher->in_chunks = false;
	matcher->last_chunk = true;
	matcher->key_filter.active = false;
	matcher->key_filter.batch_id = 0;
	if (table != NULL)
		bhj_gather_bind(matcher->gather, table->columns);
}

static BhjVector
fetch_paired(BhjColumn *column, const BhjBatch *batch)
{
	const BhjMatcher *matcher = ((PairColumn *) column)->matcher;
	const BhjRow *probe_rows = matcher->pairs->probe_rows;
	BhjVector source = bhj_batch_vector(matcher->input, ((PairColumn *) column)->index);
	BhjSelection selection = batch->selection;
	BhjVector result = column->space;

	bhj_foreach_row(row, selection)
		result.values[row] = source.values[probe_rows[row]];
	if (source.nulls == NULL)
		return (BhjVector){result.values, NULL};
	bhj_foreach_row(row, selection)
		result.nulls[row] = source.nulls[probe_rows[row]];
	return result;
}

static const uint32 *
fetch_paired_codes(BhjColumn *column, const BhjBatch *batch)
{
	const BhjMatcher *matcher = ((PairColumn *) column)->matcher;
	const BhjRow *probe_rows = matcher->pairs->probe_rows;
	const uint32 *source =
		bhj_column_codes(matcher->input->columns[((PairColumn *) column)->index], matcher->input);
	BhjSelection selection = batch->selection;
	uint32 *codes = bhj_column_code_space(column);

	bhj_foreach_row(row, selection)
		codes[row] = source[probe_rows[row]];
	return codes;
}

static BhjPairs *
create_pairs(BhjMatcher *matcher)
{
	MemoryContext caller = MemoryContextSwitchTo(matcher->memory);
	Size size = (matcher->nprobe_columns + matcher->nbuild_columns) * sizeof(BhjColumn *);
	BhjColumn **columns = memcpy(palloc(size), matcher->in_place.columns, size);
	BhjPairs *pairs = palloc(sizeof(BhjPairs));

	for (int i = 0; i < matcher->nprobe_columns; i++)
	{
		PairColumn *column = bhj_column_create(sizeof(PairColumn), fetch_paired);

		column->column.fetch_codes = fetch_paired_codes;
		column->matcher = matcher;
		column->index = i;
		columns[i] = &column->column;
	}
	bhj_batch_maker_init(&pairs->maker, columns);
	pairs->maker.max_size = matcher->max_pairs;
	MemoryContextSwitchTo(caller);
	return pairs;
}

static bool
gives_pairs(const BhjMatcher *matcher)
{
	return matcher->type == JOIN_INNER || matcher->type == JOIN_LEFT;
}

static void
start_pairs(BhjMatcher *matcher)
{
	const uint32 *starts = matcher->probe.table->starts;
	const uint32 *numbers = matcher->probe.numbers;
	BhjSelection found = matcher->found;
	BhjPairs *pairs = matcher->pairs != NULL ? matcher->pairs : create_pairs(matcher);

	matcher->pairs = pairs;
	for (int i = 0; i < matcher->nprobe_columns; i++)
		pairs->maker.batch.columns[i]->dictionary = matcher->input->columns[i]->dictionary;

	bhj_probe_number(&matcher->probe, found);
	bhj_foreach_row(row, found)
	{
		pairs->next[row] = starts != NULL ? starts[numbers[row]] : numbers[row];
		pairs->end[row] = starts != NULL ? starts[numbers[row] + 1] : numbers[row] + 1;
	}
	memcpy(pairs->open_rows, found.rows, found.count * sizeof(BhjRow));
	pairs->open = (BhjSelection){pairs->open_rows, found.count};
	pairs->position = 0;
	pairs->quota = gives_pairs(matcher) ? PG_UINT32_MAX : 1;
	matcher->step = found.count > 0 ? BHJ_MATCH_PAIRS : BHJ_MATCH_REST;
}

/* Sets key_vectors, and removes the rows with a null key where those can give no result. */
void
bhj_matcher_eval_keys(BhjMatcher *matcher, BhjBatch *input)
{
	bool strict = bhj_needs_match(matcher->type) || matcher->nulls_match;

	bhj_exprs_eval(matcher->keys, strict ? matcher->probe.nkeys : 0, input, matcher->key_vectors);
}

static void
look_up(BhjMatcher *matcher, BhjBatch *input)
{
	/* The scan may have done it. */
	if (matcher->key_filter.batch_id == input->id)
	{
		matcher->found = input->selection;
		return;
	}

	/* A batch that the scan has filtered may still be to come, and its results are overwritten. */
	matcher->key_filter.batch_id = 0;
	if (matcher->skips_keys)
	{
		matcher->found = (BhjSelection){matcher->found_rows, 0};
		return;
	}

	bhj_matcher_eval_keys(matcher, input);
	matcher->found = bhj_probe_find(&matcher->probe, matcher->key_vectors, input->selection,
									matcher->found_rows);
}

void
bhj_matcher_start(BhjMatcher *matcher, BhjBatch *input)
{
	bool one_candidate = matcher->probe.table->starts == NULL;
	bool key_decides = matcher->filter == NIL && !matcher->in_chunks;

	matcher->input = input;
	if (matcher->in_chunks && !gives_pairs(matcher))
	{
		BhjSelection undecided = {input->selection.rows, 0};

		bhj_foreach_row(row, input->selection)
			bhj_select_if(&undecided, row, !matcher->matched[row]);
		input->selection = undecided;
		if (undecided.count == 0)
			return;
	}

	look_up(matcher, input);
	if (bhj_needs_match(matcher->type))
		input->selection = matcher->found;
	if (!matcher->in_chunks && matcher->type != JOIN_INNER)
		memset(matcher->matched, false, sizeof(matcher->matched));

	if (gives_pairs(matcher) ? one_candidate && (key_decides || matcher->type == JOIN_INNER) :
							   key_decides)
		matcher->step = BHJ_MATCH_IN_PLACE;
	else
		start_pairs(matcher);
}

/* The probe batch, with the rows of the table that probe.numbers names or with nulls. */
static BhjBatch *
in_place(BhjMatcher *matcher, BhjSelection selection, bool with_missing)
{
	BhjBatch *output = &matcher->in_place;

	memcpy(output->columns, matcher->input->columns, matcher->nprobe_columns * sizeof(BhjColumn *));
	output->id = matcher->input->id;
	output->memory = matcher->input->memory;
	output->kept = matcher->input->kept;
	output->selection = selection;
	matcher->gather->rows = matcher->probe.numbers;
	matcher->gather->missing = with_missing ? matcher->missing : NULL;
	matcher->step = BHJ_MATCH_DONE;

	if (with_missing)
	{
		const bool *matched = matcher->matched;
		bool *missing = matcher->missing;
		uint32 *numbers = matcher->probe.numbers;

		bhj_foreach_row(row, selection)
		{
			bool found = matched[row];

			missing[row] = !found;
			numbers[row] *= found;
		}
	}
	return output;
}

static BhjBatch *
apply_filter(BhjMatcher *matcher, BhjBatch *batch)
{
	int removed = bhj_exprs_filter(matcher->filter, batch);

	InstrCountFiltered1(matcher->node, removed);
	return batch;
}

static BhjBatch *
match_rest(BhjMatcher *matcher)
{
	BhjSelection selection = matcher->input->selection;
	BhjSelection rest = {selection.rows, 0};
	bool wanted = matcher->type == JOIN_SEMI;

	if (wanted || (matcher->type != JOIN_INNER && matcher->last_chunk))
	{
		bhj_foreach_row(row, selection)
			bhj_select_if(&rest, row, matcher->matched[row] == wanted);
	}
	return in_place(matcher, rest, !wanted);
}

static BhjBatch *
match_in_place(BhjMatcher *matcher)
{
	const uint32 *starts = matcher->probe.table->starts;
	uint32 *numbers = matcher->probe.numbers;
	BhjSelection found = matcher->found;

	if (matcher->type != JOIN_ANTI && matcher->reads_table)
		bhj_probe_number(&matcher->probe, found);

	/* A semi join may give the columns of its first match. */
	if (matcher->type == JOIN_SEMI && matcher->reads_table && starts != NULL)
	{
		bhj_foreach_row(row, found)
			numbers[row] = starts[numbers[row]];
	}
	if (bhj_needs_match(matcher->type))
		return apply_filter(matcher, in_place(matcher, found, false));

	bhj_foreach_row(row, found)
		matcher->matched[row] = true;
	if (matcher->type == JOIN_ANTI)
		return match_rest(matcher);
	return in_place(matcher, matcher->input->selection, true);
}

/* Returns how many there are. */
static int
fill_pairs(BhjPairs *pairs)
{
	BhjSelection open = pairs->open;
	uint32 quota = pairs->quota;
	uint32 size = pairs->maker.size;
	uint32 count = 0;
	int position = pairs->position;

	while (position < open.count && count < size)
	{
		BhjRow row = open.rows[position];
		uint32 next = pairs->next[row];
		uint32 wanted = Min(pairs->end[row] - next, quota);
		uint32 taken = Min(wanted, size - count);
		uint32 done = 0;

		do
		{
			BhjRow *probe_rows = pairs->probe_rows + count + done;
			uint32 *build_rows = pairs->build_rows + count + done;

			for (int i = 0; i < PAIR_STRIDE; i++)
				probe_rows[i] = row;
			for (int i = 0; i < PAIR_STRIDE; i++)
				build_rows[i] = next + done + i;
			done += PAIR_STRIDE;
		} while (done < taken);

		pairs->next[row] = next + taken;
		count += taken;
		position += taken == wanted;
	}
	pairs->position = position;
	return (int) count;
}

/*
 * A semi or anti join is done with a row at its first match.  It tries more candidates in each
 * pass, unless the filter might fail on one that comes after a match.
 */
static void
end_pass(BhjMatcher *matcher)
{
	BhjPairs *pairs = matcher->pairs;
	BhjSelection open = {pairs->open_rows, 0};

	if (!gives_pairs(matcher))
	{
		bhj_foreach_row(row, pairs->open)
			bhj_select_if(&open, row,
						  (pairs->next[row] < pairs->end[row]) & !matcher->matched[row]);
		if (pairs->quota < BHJ_BATCH_ROWS && !bhj_exprs_can_fail(matcher->filter))
			pairs->quota *= 2;
	}
	pairs->open = open;
	pairs->position = 0;
	if (open.count == 0)
		matcher->step = BHJ_MATCH_REST;
}

static BhjBatch *
match_pairs(BhjMatcher *matcher)
{
	BhjPairs *pairs = matcher->pairs;
	BhjBatch *batch = bhj_batch_begin(&pairs->maker);

	batch->selection = bhj_select_all(pairs->maker.rows, fill_pairs(pairs));
	matcher->gather->rows = pairs->build_rows;
	matcher->gather->missing = NULL;
	apply_filter(matcher, batch);

	if (matcher->type != JOIN_INNER)
	{
		BhjSelection passed = batch->selection;

		bhj_foreach_row(pair, passed)
		{
			matcher->matched[pairs->probe_rows[pair]] = true;
			matcher->probe.numbers[pairs->probe_rows[pair]] = pairs->build_rows[pair];
		}
	}
	if (pairs->position == pairs->open.count)
		end_pass(matcher);
	if (!gives_pairs(matcher))
		batch->selection.count = 0;
	return batch;
}

/* Returns the next results, perhaps none, or NULL when the probe batch is done with. */
BhjBatch *
bhj_matcher_next(BhjMatcher *matcher)
{
	switch (matcher->step)
	{
		case BHJ_MATCH_IN_PLACE:
			return match_in_place(matcher);
		case BHJ_MATCH_PAIRS:
			return match_pairs(matcher);
		case BHJ_MATCH_REST:
			return match_rest(matcher);
		default:
			return NULL;
	}
}
