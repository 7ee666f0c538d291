/*
 * reader.c
 *	  Reads stored rows back as batches.
 */
#include "postgres.h"

#include "runtime/block.h"
#include "table/reader.h"

struct BhjReader
{
	MemoryContext memory;
	BhjGather *gather;
	BhjVector *vectors;
	uint32 nrows;
	uint32 next_row;

	List *runs; /* of BufFile */
	int next_run;
	BufFile *run;
	BhjTable *block;

	BhjBatchMaker maker;
	uint32 rows[BHJ_BATCH_ROWS];
};

BhjReader *
bhj_reader_create(int ncolumns)
{
	BhjReader *reader = palloc0(sizeof(BhjReader));

	reader->memory = CurrentMemoryContext;
	reader->gather = bhj_gather_create(ncolumns);
	reader->gather->rows = reader->rows;
	reader->vectors = palloc(ncolumns * sizeof(BhjVector));
	bhj_batch_maker_init(&reader->maker, reader->gather->columns);
	return reader;
}

static void
start_rows(BhjReader *reader, const BhjPackedColumn *columns, uint32 nrows)
{
	bhj_gather_bind(reader->gather, columns);
	reader->nrows = nrows;
	reader->next_row = 0;
}

void
bhj_reader_start_columns(BhjReader *reader, const BhjPackedColumn *columns, uint32 nrows)
{
	bhj_reader_start_runs(reader, NIL);
	start_rows(reader, columns, nrows);
}

/* The files stay the caller's. */
void
bhj_reader_start_runs(BhjReader *reader, List *runs)
{
	reader->runs = runs;
	reader->next_run = 0;
	reader->run = NULL;
	reader->nrows = reader->next_row = 0;
}

static void
rewind_run(BhjReader *reader, BufFile *run)
{
	reader->run = run;
	if (BufFileSeek(run, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind temporary file"));
}

void
bhj_reader_start_run(BhjReader *reader, BufFile *run)
{
	bhj_reader_start_runs(reader, NIL);
	rewind_run(reader, run);
}

static bool
next_block(BhjReader *reader)
{
	MemoryContext caller;
	void *bytes;
	Size length;

	bhj_table_release(reader->block);
	reader->block = NULL;

	if (reader->run == NULL)
	{
		if (reader->next_run == list_length(reader->runs))
			return false;
		rewind_run(reader, list_nth(reader->runs, reader->next_run++));
	}

	caller = MemoryContextSwitchTo(reader->memory);
	bytes = bhj_block_read(reader->run, &length);
	if (bytes == NULL || length < sizeof(BhjTableHeader) ||
		((BhjTableHeader *) bytes)->size != length)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("temporary file of partitioned rows is truncated or damaged"),
				errhint("Check the storage that holds temporary files, and run the query again."));
	reader->block = bhj_table_open(bytes);
	MemoryContextSwitchTo(caller);

	start_rows(reader, reader->block->columns, reader->block->header->nrows);
	if (reader->nrows == 0)
		reader->run = NULL;
	return true;
}

/* Returns NULL at the end. */
BhjBatch *
bhj_reader_next(BhjReader *reader)
{
	BhjBatch *batch;
	int count;

	while (reader->next_row == reader->nrows)
	{
		if (!next_block(reader))
			return NULL;
	}

	batch = bhj_batch_begin(&reader->maker);
	count = (int) Min(reader->nrows - reader->next_row, (uint32) reader->maker.size);
	batch->selection = bhj_select_all(reader->maker.rows, count);
	for (int row = 0; row < count; row++)
		reader->rows[row] = reader->next_row + row;
	reader->next_row += count;
	return batch;
}

/* Every column of the current batch. */
BhjVector *
bhj_reader_vectors(BhjReader *reader)
{
	for (int i = 0; i < reader->gather->ncolumns; i++)
		reader->vectors[i] = bhj_batch_vector(&reader->maker.batch, i);
	return reader->vectors;
}
