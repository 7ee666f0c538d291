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

typedef struct Deformer
{
	const BhjHeapTuples *tuples;
	TupleDesc desc;
	Attribute *attributes;

	uint64 batch_id;
	Place walked; /* the furthest place that took a pass to reach */
	const char *positions[BHJ_BATCH_ROWS];

	int npresent;									  /* bytes of present that are known */
	uint8 present[(MaxTupleAttributeNumber + 7) / 8]; /* the tuples' null bitmaps, ANDed */
} Deformer;

typedef struct HeapColumn
{
	BhjColumn column;
	Deformer *deformer;
	int attribute;
} HeapColumn;

/* One byte of a tuple's null bitmap, all ones if it has none. */
static inline uint8
present_bits(HeapTupleHeader header, int byte)
{
	static const uint8 all_present = 0xFF;
	bool stored = ((header->t_infomask & HEAP_HASNULL) != 0) &
				  (byte * BITS_PER_BYTE < HeapTupleHeaderGetNatts(header));

	return *(stored ? &header->t_bits[byte] : &all_present);
}

static inline bool
is_present(HeapTupleHeader header, int attribute)
{
	return (attribute < HeapTupleHeaderGetNatts(header)) &
		   (present_bits(header, attribute / BITS_PER_BYTE) >> (attribute % BITS_PER_BYTE));
}

/* Does every selected tuple store a value for this attribute? */
static bool
always_present(Deformer *deformer, int attribute, BhjSelection selection)
{
	const BhjHeapTuples *tuples = deformer->tuples;

	if (attribute >= tuples->min_attributes)
		return false;
	if (!tuples->any_nulls)
		return true;

	while (deformer->npresent <= attribute / BITS_PER_BYTE)
	{
		int byte = deformer->npresent++;
		uint8 bits = 0xFF;

		bhj_foreach_row(row, selection)
			bits &= present_bits(tuples->headers[row], byte);
		deformer->present[byte] = bits;
	}
	return !att_isnull(attribute, deformer->present);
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

static pg_attribute_always_inline void
step_over(Deformer *deformer, Place place, BhjSelection selection, int length, bool may_lack)
{
	int alignment = deformer->attributes[place.next].alignment;
	const HeapTupleHeader *headers = deformer->tuples->headers;
	const char **positions = deformer->positions;

	bhj_foreach_row(row, selection)
	{
		const char *position = locate(place, row);

		if (length > 0)
		{
			/* No memory is read, so a null need not be a branch. */
			const char *after = skip_padding(position, alignment, length) + length;

			position = !may_lack || is_present(headers[row], place.next) ? after : position;
		}
		else if (!may_lack || is_present(headers[row], place.next))
		{
			position = skip_padding(position, alignment, length);
			position += bhj_value_size(position, length);
		}
		positions[row] = position;
	}
}

static Place
step(Deformer *deformer, Place place, BhjSelection selection)
{
	const Attribute *attribute = &deformer->attributes[place.next];
	int length = attribute->type.length;
	bool present = always_present(deformer, place.next, selection);

	if (present && length > 0 && (attribute->alignment <= place.alignment || place.offset == 0))
	{
		place.alignment = Max(place.alignment, attribute->alignment);
		place.offset = (int) TYPEALIGN(attribute->alignment, place.offset) + length;
		place.next++;
		return place;
	}

	if (present && length == -1)
		step_over(deformer, place, selection, -1, false);
	else
		step_over(deformer, place, selection, length, true);

	deformer->walked = (Place){place.next + 1, deformer->positions, 1, 0};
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
		deformer->npresent = 0;
	}
	if (deformer->walked.next <= attribute)
		place = deformer->walked;
	while (place.next < attribute)
		place = step(deformer, place, batch->selection);
	return place;
}

/* Reads a value of the given length, or if that is 0 or less, points to it. */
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
read_values(const Deformer *deformer, Place place, BhjSelection selection, Datum *values, int width)
{
	int alignment = deformer->attributes[place.next].alignment;

	if (width >= 0 && place.base == deformer->tuples->data)
	{
		int offset = (int) TYPEALIGN(alignment, place.offset);

		bhj_foreach_row(row, selection)
			values[row] = read_value(place.base[row] + offset, width);
		return;
	}
	bhj_foreach_row(row, selection)
		values[row] = read_value(skip_padding(locate(place, row), alignment, width), width);
}

/* Fills in the tuples that store no value, and returns the others. */
static BhjSelection
read_absent(const Deformer *deformer, int attribute, BhjSelection selection, BhjVector result,
			BhjRow *rows)
{
	const HeapTupleHeader *headers = deformer->tuples->headers;
	BhjSelection stored = {rows, 0};
	bool missing_is_null;
	Datum missing;

	bhj_foreach_row(row, selection)
	{
		bool present = is_present(headers[row], attribute);

		result.values[row] = 0;
		result.nulls[row] = !present;
		bhj_select_if(&stored, row, present);
	}
	if (attribute < deformer->tuples->min_attributes)
		return stored;

	/* Tuples from before ADD COLUMN read as the default of that moment. */
	missing = getmissingattr(deformer->desc, attribute + 1, &missing_is_null);
	if (missing_is_null)
		return stored;
	if (deformer->attributes[attribute].type.by_value)
		missing = bhj_copy_value(missing, deformer->attributes[attribute].type, NULL);
	bhj_foreach_row(row, selection)
	{
		if (attribute >= HeapTupleHeaderGetNatts(headers[row]))
		{
			result.values[row] = missing;
			result.nulls[row] = false;
		}
	}
	return stored;
}

static BhjVector
fetch_heap_column(BhjColumn *column, const BhjBatch *batch)
{
	Deformer *deformer = ((HeapColumn *) column)->deformer;
	int attribute = ((HeapColumn *) column)->attribute;
	BhjType type = deformer->attributes[attribute].type;
	Place place = find(deformer, attribute, batch);
	BhjSelection selection = batch->selection;
	BhjVector result = column->space;
	BhjRow stored[BHJ_BATCH_ROWS];

	if (always_present(deformer, attribute, selection))
		result.nulls = NULL;
	else
		selection = read_absent(deformer, attribute, selection, result, stored);

	if (type.length == -1)
		read_values(deformer, place, selection, result.values, -1);
	else if (!type.by_value)
		read_values(deformer, place, selection, result.values, 0);
	else if (type.length == 4)
		read_values(deformer, place, selection, result.values, 4);
	else if (type.length == 8)
		read_values(deformer, place, selection, result.values, 8);
	else if (type.length == 2)
		read_values(deformer, place, selection, result.values, 2);
	else
		read_values(deformer, place, selection, result.values, 1);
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
