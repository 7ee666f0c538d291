/*
 * heap_columns.c
 *	  Deforms one attribute of a batch's selected heap tuples.
 *
 * Finding an attribute means stepping over those before it.  That is done one attribute at a time
 * for all selected tuples, and the place reached is kept for the next column.  Fixed-length
 * attributes that no selected tuple lacks need no pass of their own: they add up to one offset.
 */
#include "postgres.h"

#include "access/tupmacs.h"
#include "nodes/bitmapset.h"

#include "batch/heap.h"

typedef struct Attribute
{
	BhjType type;
	int alignment; /* in bytes */
} Attribute;

/* In tuple r, attribute number next starts at or after TYPEALIGN(alignment, base[r]) + offset. */
typedef struct Place
{
	int next;
	const char *const *base;
	int alignment;
	int offset;
} Place;

/* Which of eight attributes the selected tuples store a value for. */
typedef struct Presence
{
	uint64 batch_id;
	uint8 in_all;
	uint8 by_row[BHJ_BATCH_ROWS];
} Presence;

typedef struct Deformer
{
	const BhjHeapTuples *tuples;
	TupleDesc desc;
	Attribute *attributes;
	Presence *presences;

	uint64 batch_id;
	Place walked; /* the furthest place that took a pass to reach */
	const char *positions[BHJ_BATCH_ROWS];
} Deformer;

typedef struct HeapColumn
{
	BhjColumn column;
	Deformer *deformer;
	int attribute;
} HeapColumn;

/* Nulls come at random, so the loops below choose by arithmetic: a compiler would branch. */
static inline uintptr_t
choose(bool condition, uintptr_t if_true, uintptr_t if_false)
{
	return if_false ^ ((if_true ^ if_false) & -(uintptr_t) condition);
}

static void
read_presence(Presence *presence, const BhjHeapTuples *tuples, int byte, BhjSelection selection)
{
	const HeapTupleHeader *headers = tuples->headers;
	int first = byte * BITS_PER_BYTE;
	uint8 in_all = 0xFF;

	bhj_foreach_row(row, selection)
	{
		HeapTupleHeader header = headers[row];
		int count = Max(0, Min(HeapTupleHeaderGetNatts(header) - first, BITS_PER_BYTE));
		bool has_bitmap = ((header->t_infomask & HEAP_HASNULL) != 0) & (count > 0);

		/* Even without a bitmap, its first byte is within the header. */
		uint8 bits = (uint8) choose(has_bitmap, header->t_bits[choose(has_bitmap, byte, 0)], 0xFF);

		bits &= (1 << count) - 1;
		presence->by_row[row] = bits;
		in_all &= bits;
	}
	presence->in_all = in_all;
}

/* Returns the rows' bits for this attribute's byte, or NULL if every selected tuple stores it. */
static const uint8 *
find_presence(Deformer *deformer, int attribute, BhjSelection selection)
{
	const BhjHeapTuples *tuples = deformer->tuples;
	Presence *presence = &deformer->presences[attribute / BITS_PER_BYTE];

	if (attribute < tuples->min_attributes && !tuples->any_nulls)
		return NULL;
	if (presence->batch_id != deformer->batch_id)
	{
		read_presence(presence, tuples, attribute / BITS_PER_BYTE, selection);
		presence->batch_id = deformer->batch_id;
	}
	return presence->in_all & (1 << attribute % BITS_PER_BYTE) ? NULL : presence->by_row;
}

static inline bool
is_present(const uint8 *presence, size_t row, int attribute)
{
	return presence == NULL || (presence[row] & (1 << attribute % BITS_PER_BYTE));
}

/* Where to look for a value: for an absent one, at something harmless. */
static inline const char *
readable(const char *position, bool present)
{
	/* In either byte order this is a short varlena, and a C string. */
	static const Datum nothing = UINT64CONST(0x8200000000000003);

	return (const char *) choose(present, (uintptr_t) position, (uintptr_t) &nothing);
}

static inline const char *
locate(Place place, size_t row)
{
	return (const char *) TYPEALIGN(place.alignment, place.base[row]) + place.offset;
}

/* Skips the padding before a value.  A varlena with a short header has none, and is not zero. */
static pg_attribute_always_inline const char *
skip_padding(const char *position, int alignment, int length)
{
	if (length == -1 && VARATT_NOT_PAD_BYTE(position))
		return position;
	return (const char *) TYPEALIGN(alignment, position);
}

static pg_attribute_always_inline const char *
after_value(const char *value, int alignment, int length)
{
	if (length == -1 && likely(VARATT_IS_SHORT(value) && !VARATT_IS_EXTERNAL(value)))
		return value + VARSIZE_SHORT(value);
	value = skip_padding(value, alignment, length);
	return value + bhj_value_size(value, length);
}

/* Steps over one attribute, or with no presence, over several that are alike. */
static pg_attribute_always_inline void
step_over(Deformer *deformer, Place place, BhjSelection selection, int length,
		  const uint8 *presence, int count)
{
	int alignment = deformer->attributes[place.next].alignment;
	const char **positions = deformer->positions;

	bhj_foreach_row(row, selection)
	{
		const char *position = locate(place, row);
		bool present = is_present(presence, row, place.next);
		const char *after = readable(position, present);

		for (int i = 0; i < count; i++)
			after = after_value(after, alignment, length);
		positions[row] = (const char *) choose(present, (uintptr_t) after, (uintptr_t) position);
	}
}

/* How many attributes from first on, short of end, are varlenas that every tuple stores. */
static int
count_varlenas(Deformer *deformer, int first, int end, BhjSelection selection)
{
	const Attribute *attributes = deformer->attributes;
	int next = first;

	while (next < end && attributes[next].type.length == -1 &&
		   attributes[next].alignment == attributes[first].alignment &&
		   find_presence(deformer, next, selection) == NULL)
		next++;
	return next - first;
}

static Place
step(Deformer *deformer, Place place, int target, BhjSelection selection)
{
	const Attribute *attribute = &deformer->attributes[place.next];
	int length = attribute->type.length;
	const uint8 *presence = find_presence(deformer, place.next, selection);
	int count;

	if (presence == NULL && length > 0 &&
		(attribute->alignment <= place.alignment || place.offset == 0))
	{
		place.alignment = Max(place.alignment, attribute->alignment);
		place.offset = (int) TYPEALIGN(attribute->alignment, place.offset) + length;
		place.next++;
		return place;
	}

	/* A pass for each few, with their number a constant. */
	count = count_varlenas(deformer, place.next, Min(target, place.next + 3), selection);
	if (count == 1)
		step_over(deformer, place, selection, -1, NULL, 1);
	else if (count == 2)
		step_over(deformer, place, selection, -1, NULL, 2);
	else if (count == 3)
		step_over(deformer, place, selection, -1, NULL, 3);
	else if (length == -1)
		step_over(deformer, place, selection, -1, presence, 1);
	else
		step_over(deformer, place, selection, length, presence, 1);

	deformer->walked = (Place){place.next + Max(count, 1), deformer->positions, 1, 0};
	return deformer->walked;
}

static Place
find(Deformer *deformer, int attribute, const BhjBatch *batch)
{
	Place place = {0, deformer->tuples->data, MAXIMUM_ALIGNOF, 0};

	if (deformer->batch_id != batch->id)
	{
		deformer->batch_id = batch->id;
		deformer->walked = place;
	}
	if (deformer->walked.next <= attribute)
		place = deformer->walked;
	while (place.next < attribute)
		place = step(deformer, place, attribute, batch->selection);
	return place;
}

/* Reads a value of the given width, or if that is 0 or less, points to it. */
static pg_attribute_always_inline Datum
read_value(const char *position, int width)
{
	switch (width)
	{
		case 1:
			return (Datum) * (const int8 *) position;
		case 2:
			return (Datum) * (const int16 *) position;
		case 4:
			return (Datum) * (const int32 *) position;
		case 8:
			return (Datum) * (const int64 *) position;
		default:
			return PointerGetDatum(position);
	}
}

static pg_attribute_always_inline void
read_values(const Deformer *deformer, Place place, BhjSelection selection, const uint8 *presence,
			BhjVector result, int width)
{
	int alignment = deformer->attributes[place.next].alignment;

	if (presence != NULL)
	{
		bhj_foreach_row(row, selection)
		{
			bool present = is_present(presence, row, place.next);

			result.values[row] = read_value(
				skip_padding(readable(locate(place, row), present), alignment, width), width);
			result.nulls[row] = !present;
		}
	}
	else if (width >= 0 && place.base == deformer->tuples->data)
	{
		int offset = (int) TYPEALIGN(alignment, place.offset);

		bhj_foreach_row(row, selection)
			result.values[row] = read_value(place.base[row] + offset, width);
	}
	else
	{
		bhj_foreach_row(row, selection)
			result.values[row] =
				read_value(skip_padding(locate(place, row), alignment, width), width);
	}
}

/* Tuples from before ADD COLUMN read as the default of that moment. */
static void
read_missing(const Deformer *deformer, int attribute, BhjSelection selection, BhjVector result)
{
	BhjType type = deformer->attributes[attribute].type;
	bool isnull;
	Datum missing = getmissingattr(deformer->desc, attribute + 1, &isnull);

	if (isnull)
		return;
	if (type.by_value)
		missing = bhj_copy_value(missing, type, NULL);
	bhj_foreach_row(row, selection)
	{
		if (attribute >= HeapTupleHeaderGetNatts(deformer->tuples->headers[row]))
		{
			result.values[row] = missing;
			result.nulls[row] = false;
		}
	}
}

static BhjVector
fetch_heap_column(BhjColumn *column, const BhjBatch *batch)
{
	Deformer *deformer = ((HeapColumn *) column)->deformer;
	int attribute = ((HeapColumn *) column)->attribute;
	BhjType type = deformer->attributes[attribute].type;
	Place place = find(deformer, attribute, batch);
	BhjSelection selection = batch->selection;
	const uint8 *presence = find_presence(deformer, attribute, selection);
	BhjVector result = column->space;

	if (type.length == -1)
		read_values(deformer, place, selection, presence, result, -1);
	else if (!type.by_value)
		read_values(deformer, place, selection, presence, result, 0);
	else if (type.length == 4)
		read_values(deformer, place, selection, presence, result, 4);
	else if (type.length == 8)
		read_values(deformer, place, selection, presence, result, 8);
	else if (type.length == 2)
		read_values(deformer, place, selection, presence, result, 2);
	else
		read_values(deformer, place, selection, presence, result, 1);

	if (presence == NULL)
		return (BhjVector){result.values, NULL};
	if (attribute >= deformer->tuples->min_attributes)
		read_missing(deformer, attribute, selection, result);
	return result;
}

/* Returns an array by attribute, counted from 0, that has the given columns. */
BhjColumn **
bhj_heap_columns(const BhjHeapTuples *tuples, TupleDesc desc, const Bitmapset *columns)
{
	int count = bms_prev_member(columns, -1) + 1;
	BhjColumn **result = palloc0(Max(count, 0) * sizeof(BhjColumn *));
	Deformer *deformer = palloc(sizeof(Deformer));

	deformer->tuples = tuples;
	deformer->desc = desc;
	deformer->attributes = palloc(Max(count, 0) * sizeof(Attribute));
	deformer->presences = palloc0((Max(count, 0) / BITS_PER_BYTE + 1) * sizeof(Presence));
	deformer->batch_id = 0;

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute form = TupleDescAttr(desc, i);

		deformer->attributes[i].type = (BhjType){form->attlen, form->attbyval, form->attalign};
		deformer->attributes[i].alignment = (int) att_align_nominal(1, form->attalign);
		if (bms_is_member(i, columns))
		{
			HeapColumn *column = bhj_column_create(sizeof(HeapColumn), fetch_heap_column);

			column->deformer = deformer;
			column->attribute = i;
			result[i] = &column->column;
		}
	}
	return result;
}

/* The passes that reading a column usually takes. */
int
bhj_heap_column_cost(TupleDesc desc, int column)
{
	int passes = 1;

	for (int i = 0; i < column; i++)
		passes += TupleDescAttr(desc, i)->attlen < 0;
	return passes;
}
