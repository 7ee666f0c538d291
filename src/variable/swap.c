/*
 * swap.c
 *	  Files of blocks that hold the variables which are not in memory.
 */
#include "postgres.h"

#include <fcntl.h>

#include "catalog/pg_tablespace.h"
#include "miscadmin.h"
#include "storage/fileset.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "runtime/block.h"
#include "settings.h"
#include "variable/swap.h"

#define FILE_NAME "bhj_variable"

typedef struct Transfer
{
	FileSet set;
	BufFile *file;
	char *table;
	Size size;
	Size done;
	Size disk_bytes;
} Transfer;

/*
 * FileSetInit would name the set after this process, which it outlives, and put it in this
 * session's temp_tablespaces.  No other set is named after the postmaster.
 */
static FileSet
file_set(uint32 number)
{
	return (FileSet){.creator_pid = PostmasterPid,
					 .number = number,
					 .ntablespaces = 1,
					 .tablespaces = {DEFAULTTABLESPACE_OID}};
}

static void
write_block(Transfer *transfer)
{
	Size length = Min(transfer->size - transfer->done, bhj_kb_to_bytes(bhj_block_size));

	if (transfer->file == NULL)
		transfer->file = BufFileCreateFileSet(&transfer->set, FILE_NAME);
	transfer->disk_bytes +=
		bhj_block_write(transfer->file, transfer->table + transfer->done, length, bhj_compress);
	transfer->done += length;
}

static void
read_block(Transfer *transfer)
{
	Size length;
	void *block;

	if (transfer->file == NULL)
		transfer->file = BufFileOpenFileSet(&transfer->set, FILE_NAME, O_RDONLY, false);
	block = bhj_block_read(transfer->file, &length);
	if (block == NULL || length > transfer->size - transfer->done)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("blocks do not add up to the size of the table"));
	memcpy(transfer->table + transfer->done, block, length);
	transfer->done += length;
	pfree(block);
}

/*
 * Catches the step's errors without a subtransaction, which parallel mode forbids.  A step takes
 * no lock, and with interrupts held off, any error that it raises is about the file or memory.
 */
static bool
try_step(void (*step)(Transfer *), Transfer *transfer)
{
	MemoryContext memory = CurrentMemoryContext;
	uint32 interrupt_holdoff = InterruptHoldoffCount;
	uint32 cancel_holdoff = QueryCancelHoldoffCount;
	ErrorData *volatile error = NULL;

	PG_TRY();
	{
		HOLD_INTERRUPTS();
		step(transfer);
		if (transfer->done == transfer->size)
			BufFileClose(transfer->file);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(memory);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	InterruptHoldoffCount = interrupt_holdoff;
	QueryCancelHoldoffCount = cancel_holdoff;

	if (error != NULL)
		ereport(LOG, errcode(error->sqlerrcode),
				errmsg("could not use the blocks of a broadcast variable: %s", error->message),
				errdetail("The variable will be built again from its table."));
	return error == NULL;
}

static bool
run_transfer(void (*step)(Transfer *), Transfer *transfer)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "bhj swap", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(memory);
	ResourceOwner owner = CurrentResourceOwner;
	ResourceOwner scratch = ResourceOwnerCreate(owner, "bhj swap");
	bool succeeded = true;

	while (succeeded && transfer->done < transfer->size)
	{
		CHECK_FOR_INTERRUPTS();
		CurrentResourceOwner = scratch;
		succeeded = try_step(step, transfer);
		CurrentResourceOwner = owner;
	}

	/* This closes what a failed step left open. */
	ResourceOwnerRelease(scratch, RESOURCE_RELEASE_BEFORE_LOCKS, false, false);
	ResourceOwnerRelease(scratch, RESOURCE_RELEASE_AFTER_LOCKS, false, false);
	ResourceOwnerDelete(scratch);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(memory);
	return succeeded;
}

/* After a failure, the caller removes what was written. */
bool
bhj_swap_write(uint32 number, const void *table, Size size, Size *disk_bytes)
{
	Transfer transfer = {.set = file_set(number), .table = unconstify(void *, table), .size = size};
	bool succeeded = run_transfer(write_block, &transfer);

	*disk_bytes = transfer.disk_bytes;
	return succeeded;
}

bool
bhj_swap_read(uint32 number, void *table, Size size)
{
	Transfer transfer = {.set = file_set(number), .table = table, .size = size};

	return run_transfer(read_block, &transfer);
}

void
bhj_swap_remove(uint32 number)
{
	FileSet set = file_set(number);

	FileSetDeleteAll(&set);
}
