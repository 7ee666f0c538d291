/*
 * runtime_test.c
 *	  SQL functions that let test_runtime.py call src/runtime/ directly.
 *
 * bhj does not export its symbols, so this module has its own copy of that code.  The two copies
 * find the same server-wide state.
 */
#include "postgres.h"

#include <sys/resource.h>
#include <sys/statvfs.h>

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/shmem.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "compat.h"
#include "runtime/block.h"
#include "runtime/installed.h"
#include "runtime/segment.h"
#include "runtime/shared.h"
#include "runtime/stats.h"
#include "runtime/timeout.h"
#include "runtime/wait.h"
#include "settings.h"

PG_MODULE_MAGIC;

#define SQL_FUNCTION(name)                                                                         \
	PG_FUNCTION_INFO_V1(name);                                                                     \
	Datum name(PG_FUNCTION_ARGS)

bool bhj_compress;
bool bhj_checksum;
int bhj_broadcast_timeout;

/* The pretended size of the shared-memory file system, and how much of it others use. */
static uint64 space_total = 0;
static uint64 space_taken = 0;

static void
copy_settings(void)
{
	bhj_compress = strcmp(GetConfigOption("bhj.compress", false, false), "on") == 0;
	bhj_checksum = strcmp(GetConfigOption("bhj.checksum", false, false), "on") == 0;
	bhj_broadcast_timeout = atoi(GetConfigOption("bhj.broadcast_timeout", false, false));
}

static void
rewind_file(BufFile *file)
{
	if (BufFileSeek(file, 0, 0, SEEK_SET) != 0)
		elog(ERROR, "could not rewind temporary file");
}

/* Returns the bytes on disk of one block. */
SQL_FUNCTION(write_block)
{
	bytea *block = PG_GETARG_BYTEA_PP(0);
	BufFile *file = BufFileCreateTemp(false);
	Size size;
	bytea *image;

	copy_settings();
	size = bhj_block_write(file, VARDATA_ANY(block), VARSIZE_ANY_EXHDR(block), bhj_compress);
	image = palloc(VARHDRSZ + size + 1);
	SET_VARSIZE(image, VARHDRSZ + size);
	rewind_file(file);
	if (BufFileRead(file, VARDATA(image), size + 1) != size)
		elog(ERROR, "block does not have its reported size");
	BufFileClose(file);
	PG_RETURN_BYTEA_P(image);
}

/* Returns the blocks in a file with these bytes. */
SQL_FUNCTION(read_blocks)
{
	bytea *image = PG_GETARG_BYTEA_PP(0);
	BufFile *file = BufFileCreateTemp(false);
	ArrayBuildState *blocks = initArrayResult(BYTEAOID, CurrentMemoryContext, false);
	char *block;
	Size length;

	BufFileWrite(file, VARDATA_ANY(image), VARSIZE_ANY_EXHDR(image));
	rewind_file(file);
	while ((block = bhj_block_read(file, &length)) != NULL)
		accumArrayResult(blocks, PointerGetDatum(cstring_to_text_with_len(block, length)), false,
						 BYTEAOID, CurrentMemoryContext);
	BufFileClose(file);
	PG_RETURN_DATUM(makeArrayResult(blocks, CurrentMemoryContext));
}

/* Whether a block too long for a bytea comes back as it was written. */
SQL_FUNCTION(long_block_survives)
{
	Size length = PG_GETARG_INT64(0);
	uint8 *block = palloc_extended(length, MCXT_ALLOC_HUGE);
	BufFile *file = BufFileCreateTemp(false);
	Size found;
	bool same;

	copy_settings();
	for (Size i = 0; i < length; i++)
		block[i] = i / 9973;
	bhj_block_write(file, block, length, bhj_compress);
	pfree(block);

	rewind_file(file);
	block = bhj_block_read(file, &found);
	same = found == length;
	for (Size i = 0; i < length && same; i++)
		same = block[i] == (uint8) (i / 9973);
	BufFileClose(file);
	PG_RETURN_BOOL(same);
}

/* Stands in for libc's, so that no test has to fill the real file system. */
int
statvfs(const char *path, struct statvfs *fs)
{
	*fs = (struct statvfs){.f_frsize = 1,
						   .f_blocks = space_total,
						   .f_bavail = space_total - space_taken - bhj_shared()->segment_bytes};
	return 0;
}

SQL_FUNCTION(pretend_space)
{
	space_total = PG_GETARG_INT64(0);
	space_taken = PG_GETARG_INT64(1);
	PG_RETURN_VOID();
}

/* Makes the kernel refuse larger segments to this process, as a full file system would. */
SQL_FUNCTION(limit_file_size)
{
	struct rlimit limit = {.rlim_cur = PG_GETARG_INT64(0), .rlim_max = PG_GETARG_INT64(0)};

	if (setrlimit(RLIMIT_FSIZE, &limit) != 0)
		elog(ERROR, "setrlimit failed: %m");
	PG_RETURN_VOID();
}

/* Returns the handle of a segment that holds its own size, or NULL if it was refused. */
SQL_FUNCTION(create_segment)
{
	dsm_segment *segment = bhj_segment_create(PG_GETARG_INT64(0));

	if (InterruptHoldoffCount != 0)
		elog(ERROR, "interrupts are still held");
	if (segment == NULL)
		PG_RETURN_NULL();
	*(int64 *) dsm_segment_address(segment) = PG_GETARG_INT64(0);
	if (PG_GETARG_BOOL(1))
		dsm_pin_mapping(segment);
	PG_RETURN_OID(dsm_segment_handle(segment));
}

SQL_FUNCTION(attach_segment)
{
	dsm_segment *segment = bhj_segment_attach(PG_GETARG_OID(0));

	dsm_pin_mapping(segment);
	PG_RETURN_INT64(*(int64 *) dsm_segment_address(segment));
}

SQL_FUNCTION(detach_segment)
{
	dsm_detach(dsm_find_mapping(PG_GETARG_OID(0)));
	PG_RETURN_VOID();
}

SQL_FUNCTION(pin_segment)
{
	bhj_segment_pin(dsm_find_mapping(PG_GETARG_OID(0)));
	PG_RETURN_VOID();
}

SQL_FUNCTION(unpin_segment)
{
	bhj_segment_unpin(PG_GETARG_OID(0));
	PG_RETURN_VOID();
}

SQL_FUNCTION(segment_bytes)
{
	PG_RETURN_INT64(bhj_shared()->segment_bytes);
}

/* Takes every slot that core has left, until this process exits. */
SQL_FUNCTION(take_all_slots)
{
	dsm_segment *segment;
	int64 taken = 0;

	for (; (segment = dsm_create(1, DSM_CREATE_NULL_IF_MAXSEGMENTS)) != NULL; taken++)
		dsm_pin_mapping(segment);
	PG_RETURN_INT64(taken);
}

/* Uses up the slack in main shared memory, as a transaction with very many locks can. */
SQL_FUNCTION(take_spare_memory)
{
	while (ShmemAllocNoError(1024) != NULL)
		CHECK_FOR_INTERRUPTS();
	PG_RETURN_VOID();
}

static void
run_query(void *query)
{
	SPI_connect();
	SPI_execute(query, true, 0);
	SPI_finish();
}

static const char *
query_as_relation(void *query)
{
	return query;
}

static uint64
some_rows(void *query)
{
	return 42;
}

SQL_FUNCTION(run_timed)
{
	BhjTimedWork work = {.run = run_query,
						 .relation = query_as_relation,
						 .rows = some_rows,
						 .arg = text_to_cstring(PG_GETARG_TEXT_PP(0))};

	copy_settings();
	bhj_run_with_timeout(&work);
	PG_RETURN_BOOL(true);
}

SQL_FUNCTION(count_broadcast)
{
	bhj_stats_count_broadcast(PG_GETARG_INT64(0));
	PG_RETURN_BOOL(true);
}

SQL_FUNCTION(count_fallback)
{
	bhj_stats_count_fallback();
	PG_RETURN_VOID();
}

/* Gives every free entry of the statistics to a database, which need not exist. */
SQL_FUNCTION(fill_stats)
{
	for (int i = 0; i < BHJ_MAX_DATABASES; i++)
		if (!OidIsValid(bhj_shared()->stats[i].database))
			bhj_shared()->stats[i].database = PG_GETARG_OID(0);
	PG_RETURN_VOID();
}

SQL_FUNCTION(is_installed)
{
	PG_RETURN_BOOL(bhj_is_installed());
}

SQL_FUNCTION(wait_for_cancel)
{
	for (;;)
	{
		WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, -1,
				  bhj_wait_event(PG_GETARG_INT32(0)));
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}
