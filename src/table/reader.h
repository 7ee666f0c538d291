/*
 * reader.h
 *	  Reads stored rows back as batches: from packed columns, or from runs of blocks.
 */
#ifndef BHJ_READER_H
#define BHJ_READER_H

#include "nodes/pg_list.h"
#include "storage/buffile.h"

#include "table/table.h"

typedef struct BhjReader BhjReader;

extern BhjReader *bhj_reader_create(int ncolumns);
extern void bhj_reader_start_columns(BhjReader *reader, const BhjPackedColumn *columns,
									 uint32 nrows);
extern void bhj_reader_start_run(BhjReader *reader, BufFile *run);
extern void bhj_reader_start_runs(BhjReader *reader, List *runs);
extern BhjBatch *bhj_reader_next(BhjReader *reader);
extern BhjVector *bhj_reader_vectors(BhjReader *reader);

#endif
