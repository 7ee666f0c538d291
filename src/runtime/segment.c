/*
 * segment.c
 *	  Dynamic shared memory that may be refused, within bhj's share of it.
 *
 * Core does not say when a segment is destroyed, so a server-wide table mirrors its reference
 * count: one for each mapping, dropped by a detach callback, and one for the pin.  Core runs those
 * callbacks on errors and at exit too, which keeps the table exact.
 */
#include "postgres.h"

#include <sys/statvfs.h>

#include "miscadmin.h"
#include "utils/resowner.h"

#include "runtime/segment.h"
#include "runtime/shared.h"

/* The size of core's table of segments, which dsm.c keeps to itself. */
#define CORE_SEGMENT_SLOTS (64 + 5 * MaxBackends)

#define POSIX_SHM_DIRECTORY "/dev/shm"
#define SHM_PAGE_SIZE 4096

typedef struct SegmentRequest
{
	Size size;
	dsm_segment *segment;
} SegmentRequest;

/* The file system that holds the segments, in bytes. */
typedef struct Space
{
	uint64 total;
	uint64 available;
} Space;

static Space
measure_space(void)
{
	struct statvfs fs;

	/* A tmpfs without a limit reports no blocks. */
	if (dynamic_shared_memory_type != DSM_IMPL_POSIX || statvfs(POSIX_SHM_DIRECTORY, &fs) != 0 ||
		fs.f_blocks == 0)
		return (Space){.total = PG_INT64_MAX, .available = PG_INT64_MAX};

	return (Space){.total = (uint64) fs.f_blocks * fs.f_frsize,
				   .available = (uint64) fs.f_bavail * fs.f_frsize};
}

/* Half of what would be free without bhj. */
static uint64
share_of(Space space, const BhjShared *shared)
{
	return Min(space.total, space.available + shared->segment_bytes) / 2;
}

Size
bhj_segment_share(void)
{
	return bhj_shared() == NULL ? 0 : share_of(measure_space(), bhj_shared());
}

/* Takes an entry with one reference, or returns NULL if bhj would pass its share. */
static BhjSegmentEntry *
reserve(BhjShared *shared, uint64 size)
{
	Space space = measure_space();
	int slots = Min(CORE_SEGMENT_SLOTS / 2, BHJ_MAX_SEGMENTS);
	BhjSegmentEntry *entry = NULL;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (shared->segment_bytes + size <= share_of(space, shared))
	{
		for (int i = 0; i < slots && entry == NULL; i++)
			if (shared->segments[i].references == 0)
				entry = &shared->segments[i];
	}
	if (entry != NULL)
	{
		*entry = (BhjSegmentEntry){.handle = DSM_HANDLE_INVALID, .references = 1, .size = size};
		shared->segment_bytes += size;
	}

	LWLockRelease(&shared->lock);
	return entry;
}

/* The entry stays valid because the caller knows of a reference to it. */
static BhjSegmentEntry *
find_entry(dsm_handle handle)
{
	BhjShared *shared = bhj_shared();
	BhjSegmentEntry *entry = NULL;

	LWLockAcquire(&shared->lock, LW_SHARED);
	for (int i = 0; i < BHJ_MAX_SEGMENTS && entry == NULL; i++)
		if (shared->segments[i].handle == handle && shared->segments[i].references > 0)
			entry = &shared->segments[i];
	LWLockRelease(&shared->lock);

	if (entry == NULL)
		elog(ERROR, "unknown bhj segment %u", handle);
	return entry;
}

static void
add_references(BhjSegmentEntry *entry, int change)
{
	BhjShared *shared = bhj_shared();

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	entry->references += change;
	if (entry->references == 0)
		shared->segment_bytes -= entry->size;
	LWLockRelease(&shared->lock);
}

static void
release_mapping(dsm_segment *segment, Datum entry)
{
	add_references((BhjSegmentEntry *) DatumGetPointer(entry), -1);
}

static void
create_in_core(void *arg)
{
	SegmentRequest *request = arg;

	request->segment = dsm_create(request->size, DSM_CREATE_NULL_IF_MAXSEGMENTS);
}

/* Makes the segment for a reserved entry, whose reference passes to the mapping or is dropped. */
static dsm_segment *
create_reserved(BhjSegmentEntry *entry)
{
	ResourceOwner owner = CurrentResourceOwner;
	ResourceOwner volatile scratch = NULL;
	dsm_segment *volatile segment = NULL;

	PG_TRY();
	{
		SegmentRequest request = {.size = entry->size};

		/* A failed dsm_create leaves its descriptor with the resource owner. */
		CurrentResourceOwner = scratch = ResourceOwnerCreate(owner, "bhj segment");
		if (bhj_try_allocate(create_in_core, &request) && request.segment != NULL)
		{
			on_dsm_detach(request.segment, release_mapping, PointerGetDatum(entry));
			dsm_pin_mapping(request.segment);
			segment = request.segment;
		}
	}
	PG_FINALLY();
	{
		CurrentResourceOwner = owner;
		if (segment == NULL)
			add_references(entry, -1);
		if (scratch != NULL)
		{
			ResourceOwnerRelease(scratch, RESOURCE_RELEASE_BEFORE_LOCKS, false, false);
			ResourceOwnerDelete(scratch);
		}
	}
	PG_END_TRY();

	if (segment != NULL && owner != NULL)
		dsm_unpin_mapping(segment);
	return segment;
}

dsm_segment *
bhj_segment_create(Size size)
{
	BhjShared *shared = bhj_shared();
	BhjSegmentEntry *entry;
	dsm_segment *segment;

	if (shared == NULL || size > SIZE_MAX / 4)
		return NULL;

	/* Being terminated before the callback is in place would leak the reservation. */
	HOLD_INTERRUPTS();
	entry = reserve(shared, TYPEALIGN(SHM_PAGE_SIZE, Max(size, 1)));
	segment = entry != NULL ? create_reserved(entry) : NULL;
	RESUME_INTERRUPTS();

	if (segment != NULL)
	{
		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		entry->handle = dsm_segment_handle(segment);
		LWLockRelease(&shared->lock);
	}
	return segment;
}

dsm_segment *
bhj_segment_attach(dsm_handle handle)
{
	dsm_segment *segment = dsm_attach(handle);
	BhjSegmentEntry *entry;

	if (segment == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not map dynamic shared memory segment"));

	entry = find_entry(handle);
	on_dsm_detach(segment, release_mapping, PointerGetDatum(entry));
	add_references(entry, 1);
	return segment;
}

void
bhj_segment_pin(dsm_segment *segment)
{
	BhjSegmentEntry *entry = find_entry(dsm_segment_handle(segment));

	dsm_pin_segment(segment);
	add_references(entry, 1);
}

void
bhj_segment_unpin(dsm_handle handle)
{
	BhjSegmentEntry *entry = find_entry(handle);

	dsm_unpin_segment(handle);
	add_references(entry, -1);
}
