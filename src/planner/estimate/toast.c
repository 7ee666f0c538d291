/*
 * toast.c
 *	  Sees through compression and TOAST.
 *
 * pg_statistic knows only the width that a value has in its tuple.  But a compressed value and a
 * TOAST pointer both say how large the original is, so a few pages of the heap tell the rest
 * with nothing fetched or decompressed.  The size of the TOAST table shows what such a sample
 * has missed.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heapam.h"
#include "access/relation.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "planner/estimate/internal.h"

#define SAMPLE_PAGES 16
#define SAMPLE_ROWS_PER_PAGE 32
#define CACHE_ENTRIES 32

/* A TOAST table may be this much larger than its values through headers and free space alone. */
#define TOAST_OVERHEAD 1.5

/* Of one column in the sampled rows. */
typedef struct Bytes
{
	double stored;
	double flat;
	double expanded;
} Bytes;

/* All columns are sampled together, as a statement may ask for hundreds. */
typedef struct Sample
{
	double rows;
	double external;
	Bytes columns[FLEXIBLE_ARRAY_MEMBER]; /* by number; 0 has the sums */
} Sample;

/* A sample stands for as long as the table keeps its size and its number of rows. */
typedef struct SampleKey
{
	Oid relid;
	int32 ncolumns;
	BlockNumber pages;
	BlockNumber toast_pages;
	int64 tuples;
} SampleKey;

static struct
{
	SampleKey key;
	Sample *sample; /* in TopMemoryContext */
} cache[CACHE_ENTRIES];

static int next_entry;

static Size
sample_size(const SampleKey *key)
{
	return offsetof(Sample, columns) + (key->ncolumns + 1) * sizeof(Bytes);
}

static Bytes
bytes_of(Datum value)
{
	Pointer pointer = DatumGetPointer(value);
	Bytes bytes = {(double) VARSIZE_ANY(pointer), (double) toast_datum_size(value)};

	bytes.expanded = VARATT_IS_SHORT(pointer) && !VARATT_IS_EXTERNAL(pointer) ?
						 bytes.stored :
						 (double) toast_raw_datum_size(value);
	return bytes;
}

static void
add_bytes(Bytes *sum, Bytes bytes)
{
	sum->stored += bytes.stored;
	sum->flat += bytes.flat;
	sum->expanded += bytes.expanded;
}

static void
sample_row(HeapTuple tuple, TupleDesc descriptor, Sample *sample)
{
	Datum values[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];

	heap_deform_tuple(tuple, descriptor, values, nulls);
	sample->rows++;
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		Bytes bytes;

		if (attribute->attlen != -1 || attribute->attisdropped || nulls[i])
			continue;
		bytes = bytes_of(values[i]);
		add_bytes(&sample->columns[0], bytes);
		add_bytes(&sample->columns[i + 1], bytes);
		if (VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			sample->external += bytes.flat;
	}
}

static Sample *
take_sample(Relation relation, const SampleKey *key)
{
	BlockNumber count = Min(key->pages, SAMPLE_PAGES);
	Sample *sample = palloc0(sample_size(key));
	SnapshotData snapshot;

	/* As when core looks up the end of an index: this takes no predicate lock. */
	InitNonVacuumableSnapshot(snapshot, GlobalVisTestFor(relation));

	for (BlockNumber i = 0; i < count; i++)
	{
		BlockNumber block = (BlockNumber) ((i + 0.5) * key->pages / count);
		Buffer buffer = ReadBuffer(relation, block);
		Page page = BufferGetPage(buffer);
		OffsetNumber last;

		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		last = PageGetMaxOffsetNumber(page);
		for (int offset = FirstOffsetNumber; offset <= last;
			 offset += last / SAMPLE_ROWS_PER_PAGE + 1)
		{
			ItemId item = PageGetItemId(page, offset);
			HeapTupleData tuple = {.t_len = ItemIdGetLength(item), .t_tableOid = key->relid};

			if (!ItemIdIsNormal(item))
				continue;
			tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
			ItemPointerSet(&tuple.t_self, block, offset);
			if (HeapTupleSatisfiesVisibility(&tuple, &snapshot, buffer))
				sample_row(&tuple, RelationGetDescr(relation), sample);
		}
		UnlockReleaseBuffer(buffer);
		CHECK_FOR_INTERRUPTS();
	}
	return sample;
}

/* The result is valid until the next call. */
static const Sample *
cached_sample(Relation relation, const SampleKey *key)
{
	Sample *taken;
	Sample *sample;

	for (int i = 0; i < CACHE_ENTRIES; i++)
	{
		if (memcmp(&cache[i].key, key, sizeof(SampleKey)) == 0)
			return cache[i].sample;
	}
	taken = take_sample(relation, key);
	sample =
		memcpy(MemoryContextAlloc(TopMemoryContext, sample_size(key)), taken, sample_size(key));
	pfree(taken);

	if (cache[next_entry].sample != NULL)
		pfree(cache[next_entry].sample);
	cache[next_entry].key = *key;
	cache[next_entry].sample = sample;
	next_entry = (next_entry + 1) % CACHE_ENTRIES;
	return sample;
}

/* The estimate shows in EXPLAIN, so it may draw only on rows that the user could read. */
static bool
may_sample(Relation relation, AttrNumber column)
{
	Oid relid = RelationGetRelid(relation);

	return relation->rd_tableam == GetHeapamTableAmRoutine() && !RELATION_IS_OTHER_TEMP(relation) &&
		   check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED &&
		   (pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) == ACLCHECK_OK ||
			(column > 0 &&
			 pg_attribute_aclcheck(relid, column, GetUserId(), ACL_SELECT) == ACLCHECK_OK));
}

/* A query that reads no TOASTed value would not wait for the lock, so the catalog must do. */
static BlockNumber
toast_pages(Relation relation)
{
	Oid relid = relation->rd_rel->reltoastrelid;
	Relation toast;
	BlockNumber pages;

	if (!OidIsValid(relid))
		return 0;
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));

		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for relation %u", relid);
		pages = ((Form_pg_class) GETSTRUCT(tuple))->relpages;
		ReleaseSysCache(tuple);
		return pages;
	}
	toast = relation_open(relid, NoLock);
	pages = RelationGetNumberOfBlocks(toast);
	relation_close(toast, AccessShareLock);
	return pages;
}

/*
 * By how many bytes for each of a table's rows a column is larger in the given form than as stored.
 * Column 0 is the whole row.
 */
double
bhj_toast_growth(Oid relid, AttrNumber column, BhjValueForm form, double tuples)
{
	Relation relation = relation_open(relid, NoLock);
	SampleKey key = {relid, RelationGetNumberOfAttributes(relation), 0, toast_pages(relation),
					 (int64) tuples};
	double in_toast = (double) key.toast_pages * BLCKSZ / tuples;
	const Sample *sample = NULL;
	const Bytes *bytes;
	double missed;

	if (OidIsValid(relation->rd_rel->reltoastrelid) &&
		(key.toast_pages > 0 || form == BHJ_FORM_EXPANDED) && may_sample(relation, column))
	{
		key.pages = RelationGetNumberOfBlocks(relation);
		sample = cached_sample(relation, &key);
	}
	relation_close(relation, NoLock);
	if (sample == NULL || sample->columns[0].flat == 0)
		return in_toast;

	/* Values too rare to be sampled are most likely in the columns that are wide anyway. */
	missed = in_toast - sample->external / sample->rows;
	if (in_toast <= TOAST_OVERHEAD * sample->external / sample->rows)
		missed = 0;
	bytes = &sample->columns[column];
	return ((form == BHJ_FORM_FLAT ? bytes->flat : bytes->expanded) - bytes->stored) /
			   sample->rows +
		   missed * bytes->flat / sample->columns[0].flat;
}
