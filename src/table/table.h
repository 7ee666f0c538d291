/*
 * table.h
 *	  The immutable, columnar table that joins probe.
 *
 * A table is one run of bytes with offsets for pointers, so it may lie in private memory, shared
 * memory or a file.  Its index maps a key to a key number.  Key k is row k, or if keys repeat, rows
 * starts[k] up to starts[k + 1].
 */
#ifndef BHJ_TABLE_H
#define BHJ_TABLE_H

#include "storage/dsm.h"

#include "table/rows.h"

typedef enum BhjLayout
{
	BHJ_LAYOUT_NONE,   /* just rows */
	BHJ_LAYOUT_ARRAY,  /* every key in a range occurs; its number is its position there */
	BHJ_LAYOUT_BITMAP, /* a bit for each position; a key's number is the count of those before it */
	BHJ_LAYOUT_HASH
} BhjLayout;

/* 32 positions of a bitmap. */
typedef struct BhjBitmapWord
{
	uint32 bits;
	uint32 before;
} BhjBitmapWord;

/* An offset of 0 means that there is no such part. */
typedef struct BhjColumnHeader
{
	int64 min; /* of the column's numbers; see BhjColumnBuilder */
	uint64 range;
	bool by_value;
	Size codes;
	Size nulls;
	Size offsets;
	Size heap;
} BhjColumnHeader;

typedef struct BhjTableHeader
{
	Size size;
	uint64 input_rows; /* before duplicates were dropped */
	uint32 nrows;
	uint32 nkeys;
	bool saw_null_key;
	BhjLayout layout;
	uint32 npositions; /* in an array or a bitmap */
	Size index;
	Size starts;
	int ncolumns;
	BhjColumnHeader columns[FLEXIBLE_ARRAY_MEMBER];
} BhjTableHeader;

/* This process's counted handle on a table. */
typedef struct BhjTable
{
	const BhjTableHeader *header;
	const BhjBitmapWord *bitmap;
	BhjSlots slots;
	const uint32 *starts;
	BhjPackedColumn *columns;

	int references;
	dsm_segment *segment; /* NULL if the bytes were palloc'd */
} BhjTable;

/* table.c */

extern BhjTable *bhj_table_open(void *bytes);
extern BhjTable *bhj_table_open_segment(dsm_segment *segment);
extern BhjTable *bhj_table_retain(BhjTable *table);
extern void bhj_table_release(BhjTable *table);
extern const char *bhj_layout_name(BhjLayout layout);

/* build.c */

/* Building may take twice the limit, and this much more. */
#define BHJ_BUILD_SLACK ((Size) 256 * 1024)

/* A table whose index and size are settled, to be written wherever its owner finds room. */
typedef struct BhjTableDraft BhjTableDraft;

extern BhjTableDraft *bhj_table_draft(BhjRows *rows, Size limit);
extern BhjTableDraft *bhj_table_draft_unindexed(BhjRows *rows);
extern Size bhj_draft_size(const BhjTableDraft *draft);
extern void *bhj_draft_write_local(const BhjTableDraft *draft);
extern dsm_segment *bhj_draft_write_shared(const BhjTableDraft *draft);
extern bool bhj_suits_bitmap(double npositions, double nrows, Size limit);

/* probe.c */

/* Looks the rows of a batch up in a table, which may be changed between batches. */
typedef struct BhjProbe
{
	const BhjTable *table;
	int nkeys;
	BhjKey *keys;
	uint32 numbers[BHJ_BATCH_ROWS];
} BhjProbe;

extern BhjSelection bhj_probe_find(BhjProbe *probe, const BhjVector *keys, BhjSelection selection,
								   BhjRow *rows);
extern void bhj_probe_number(BhjProbe *probe, BhjSelection found);
extern BhjSelection bhj_key_positions(const BhjTableHeader *header, int nkeys,
									  const BhjVector *keys, BhjSelection selection, BhjRow *rows,
									  uint32 *positions);

static inline Size
bhj_bitmap_words(uint32 npositions)
{
	/* One more position, never set, stands for every key outside the range. */
	return npositions / 32 + 1;
}

static inline Size
bhj_header_size(int ncolumns)
{
	return offsetof(BhjTableHeader, columns) + ncolumns * sizeof(BhjColumnHeader);
}

static inline Size
bhj_index_size(BhjLayout layout, uint32 npositions, uint32 nkeys)
{
	return layout == BHJ_LAYOUT_BITMAP ? bhj_bitmap_words(npositions) * sizeof(BhjBitmapWord) :
		   layout == BHJ_LAYOUT_HASH   ? bhj_slot_count(nkeys) * sizeof(uint32) :
										 0;
}

/* The memory that it takes to number the keys of some rows with a map of the given capacity. */
static inline Size
bhj_hashing_size(uint32 nrows, uint32 capacity)
{
	return ((Size) nrows + (Size) capacity * 2 + bhj_slot_count(capacity)) * sizeof(uint32);
}

/* pg_popcount32 is a call through a pointer on most builds. */
static inline uint32
bhj_popcount(uint32 bits)
{
	bits -= (bits >> 1) & 0x55555555;
	bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333);
	return (((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24;
}

static inline bool
bhj_has_position(const BhjBitmapWord *bitmap, uint32 position)
{
	return (bitmap[position / 32].bits >> position % 32) & 1;
}

static inline uint32
bhj_bitmap_number(const BhjBitmapWord *bitmap, uint32 position)
{
	BhjBitmapWord word = bitmap[position / 32];

	return word.before + bhj_popcount(word.bits & (((uint32) 1 << position % 32) - 1));
}

/* The number of one integer key in an array or a bitmap, or BHJ_NO_KEY. */
static inline uint32
bhj_find_position(const BhjTable *table, Datum key)
{
	uint64 position = key - table->header->columns[0].min;

	if (position >= table->header->npositions)
		return BHJ_NO_KEY;
	if (table->bitmap == NULL)
		return (uint32) position;
	return bhj_has_position(table->bitmap, (uint32) position) ?
			   bhj_bitmap_number(table->bitmap, (uint32) position) :
			   BHJ_NO_KEY;
}

#endif
