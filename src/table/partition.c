/*
 * partition.c
 *	  Splits rows by the hash of their keys into runs.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "runtime/block.h"
#include "settings.h"
#include "table/partition.h"
#include "table/reader.h"

#define MIN_BLOCK_SIZE ((Size) 4096)

/* Compressing can take as long as all else, so it pauses after a block that kept this much. */
#define POOR_COMPRESSION 0.7
#define PAUSE_BLOCKS 15

/* The buffers of all partitions together take about half of memory. */
BhjPartitioner *
bhj_partitioner_create(const BhjTableSpec *spec, int level, Size memory)
{
	BhjPartitioner *partitioner = palloc0(sizeof(BhjPartitioner));

	partitioner->spec = spec;
	partitioner->level = level;
	partitioner->memory = CurrentMemoryContext;
	partitioner->block_size =
		Min(bhj_kb_to_bytes(bhj_block_size), Max(memory / 2 / BHJ_PARTITIONS, MIN_BLOCK_SIZE));
	return partitioner;
}

static BhjRows *
buffer_of(BhjPartitioner *partitioner, int partition)
{
	if (partitioner->buffers[partition] == NULL)
		partitioner->buffers[partition] = bhj_rows_create(partitioner->spec, false);
	return partitioner->buffers[partition];
}

static void
write_block(BhjPartitioner *partitioner, int partition)
{
	BhjRows *rows = buffer_of(partitioner, partition);
	BhjTableDraft *draft = bhj_table_draft_unindexed(rows);
	void *bytes = bhj_draft_write_local(draft);
	Size size = bhj_draft_size(draft);
	BufFile **run = &partitioner->runs[partition];
	Size stored;

	if (*run == NULL)
		*run = partitioner->create_file != NULL ?
				   partitioner->create_file(partitioner->arg, partition) :
				   BufFileCreateTemp(false);
	stored = bhj_block_write(*run, bytes, size, bhj_compress && partitioner->plain_blocks == 0);
	if (partitioner->plain_blocks > 0)
		partitioner->plain_blocks--;
	else if (rows->count > 0 && (double) stored > POOR_COMPRESSION * (double) size)
		partitioner->plain_blocks = PAUSE_BLOCKS;

	partitioner->disk_bytes += stored;
	partitioner->bytes += size;
	partitioner->nrows[partition] += rows->count;

	pfree(bytes);
	bhj_rows_destroy(rows);
	partitioner->buffers[partition] = NULL;
}

static inline int
partition_of(uint32 hash, int level)
{
	return (int) ((bhj_mix(bhj_mix((uint64) level << 32 | hash)) >> 32) % BHJ_PARTITIONS);
}

void
bhj_partitioner_add(BhjPartitioner *partitioner, const uint32 *hashes, const BhjVector *vectors,
					BhjSelection selection)
{
	MemoryContext caller = MemoryContextSwitchTo(partitioner->memory);
	int level = partitioner->level;
	uint8 partitions[BHJ_BATCH_ROWS];
	BhjRow sorted[BHJ_BATCH_ROWS];
	BhjSelection parts[BHJ_PARTITIONS] = {{0}};
	int start = 0;

	bhj_foreach_row(row, selection)
	{
		partitions[row] = (uint8) partition_of(hashes[row], level);
		parts[partitions[row]].count++;
	}
	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		parts[i].rows = sorted + start;
		start += parts[i].count;
		parts[i].count = 0;
	}
	bhj_foreach_row(row, selection)
		bhj_select_if(&parts[partitions[row]], row, true);

	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		while (parts[i].count > 0)
		{
			BhjRows *buffer = buffer_of(partitioner, i);

			bhj_rows_append(buffer, vectors, &parts[i], partitioner->block_size);
			if (bhj_rows_exceed(buffer, partitioner->block_size))
				write_block(partitioner, i);
		}
	}
	MemoryContextSwitchTo(caller);
}

/* For rows that start with their own keys. */
void
bhj_partitioner_add_keyed(BhjPartitioner *partitioner, const BhjVector *vectors,
						  BhjSelection selection)
{
	uint32 hashes[BHJ_BATCH_ROWS];

	bhj_keys_hash(partitioner->spec->keys, partitioner->spec->nkeys, vectors, selection, hashes);
	bhj_partitioner_add(partitioner, hashes, vectors, selection);
}

void
bhj_partitioner_add_columns(BhjPartitioner *partitioner, const BhjPackedColumn *columns,
							uint32 nrows)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj reader", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	BhjReader *reader = bhj_reader_create(partitioner->spec->ncolumns);
	const BhjBatch *batch;

	bhj_reader_start_columns(reader, columns, nrows);
	while ((batch = bhj_reader_next(reader)) != NULL)
		bhj_partitioner_add_keyed(partitioner, bhj_reader_vectors(reader), batch->selection);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
}

/* Completes the runs, which the caller must close. */
void
bhj_partitioner_finish(BhjPartitioner *partitioner)
{
	MemoryContext caller = MemoryContextSwitchTo(partitioner->memory);

	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		if (partitioner->buffers[i] != NULL)
			write_block(partitioner, i);

		/* The empty block that tells a whole run from a truncated one. */
		if (partitioner->runs[i] != NULL)
			write_block(partitioner, i);
	}
	MemoryContextSwitchTo(caller);
}

/* Closes the runs that the caller has not taken out. */
void
bhj_partitioner_destroy(BhjPartitioner *partitioner)
{
	for (int i = 0; i < BHJ_PARTITIONS; i++)
	{
		if (partitioner->buffers[i] != NULL)
			bhj_rows_destroy(partitioner->buffers[i]);
		if (partitioner->runs[i] != NULL)
			BufFileClose(partitioner->runs[i]);
	}
	pfree(partitioner);
}
