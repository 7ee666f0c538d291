/*
 * partition.h
 *	  Splits rows by the hash of their keys into runs.
 *
 * A run is a temporary file of blocks, each of them an unindexed table.  An empty table ends it.
 */
#ifndef BHJ_PARTITION_H
#define BHJ_PARTITION_H

#include "storage/buffile.h"

#include "table/table.h"

#define BHJ_PARTITIONS 32

typedef struct BhjPartitioner
{
	const BhjTableSpec *spec;
	int level; /* each level splits by other bits */
	Size block_size;
	MemoryContext memory;

	/* Makes the file of a partition's run.  If NULL, runs are private temporary files. */
	BufFile *(*create_file)(void *arg, int partition);
	void *arg;

	BhjRows *buffers[BHJ_PARTITIONS];
	BufFile *runs[BHJ_PARTITIONS]; /* NULL for an empty partition */
	uint64 nrows[BHJ_PARTITIONS];
	uint64 bytes; /* before compression */
	uint64 disk_bytes;
	int plain_blocks; /* to write before compression is tried again */
} BhjPartitioner;

extern BhjPartitioner *bhj_partitioner_create(const BhjTableSpec *spec, int level, Size memory);
extern void bhj_partitioner_add(BhjPartitioner *partitioner, const uint32 *hashes,
								const BhjVector *vectors, BhjSelection selection);
extern void bhj_partitioner_add_keyed(BhjPartitioner *partitioner, const BhjVector *vectors,
									  BhjSelection selection);
extern void bhj_partitioner_add_columns(BhjPartitioner *partitioner, const BhjPackedColumn *columns,
										uint32 nrows);
extern void bhj_partitioner_finish(BhjPartitioner *partitioner);
extern void bhj_partitioner_destroy(BhjPartitioner *partitioner);

#endif
