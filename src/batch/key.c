/*
 * key.c
 *	  Hashes and compares vectors of join keys, group keys and dictionary values.
 *
 * The common types have hash functions of their own here, which are inlined into the loops.  Their
 * results never leave bhj.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/uuid.h"

#include "batch/key.h"

#define HASH_SEED UINT64CONST(0x2545F4914F6CDD1D)

typedef struct Bytes
{
	const char *data;
	Size size;
	void *copy; /* to free, if the value had to be detoasted */
} Bytes;

BhjKeyKind
bhj_key_kind(Oid opno, Oid collation)
{
	Oid function = get_opcode(opno);

	switch (function)
	{
		case F_INT2EQ:
		case F_INT4EQ:
		case F_INT8EQ:
		case F_INT24EQ:
		case F_INT28EQ:
		case F_INT42EQ:
		case F_INT48EQ:
		case F_INT82EQ:
		case F_INT84EQ:
		case F_BOOLEQ:
		case F_CHAREQ:
		case F_OIDEQ:
		case F_ENUM_EQ:
		case F_DATE_EQ:
		case F_TIME_EQ:
		case F_TIMESTAMP_EQ:
		case F_TIMESTAMPTZ_EQ:
			return BHJ_KEY_WORD;
		case F_UUID_EQ:
			return BHJ_KEY_IMAGE;
		case F_BYTEAEQ:
			return BHJ_KEY_STRING;
		case F_TEXTEQ:
		case F_BPCHAREQ:
			if (!OidIsValid(collation) || !get_collation_isdeterministic(collation))
				return BHJ_KEY_OTHER;
			return function == F_TEXTEQ ? BHJ_KEY_STRING : BHJ_KEY_PADDED;
		default:
			return BHJ_KEY_OTHER;
	}
}

static void
init_join_key(BhjKey *key, Oid opno, Oid collation, bool build)
{
	RegProcedure probe_hash;
	RegProcedure build_hash;
	Oid build_operator;

	*key = (BhjKey){.kind = bhj_key_kind(opno, collation), .length = UUID_LEN};
	if (key->kind != BHJ_KEY_OTHER)
		return;

	if (!get_op_hash_functions(opno, &probe_hash, &build_hash) ||
		!get_compatible_hash_operators(opno, NULL, &build_operator))
		elog(ERROR, "could not find hash functions for operator %u", opno);
	key->collation = collation;
	fmgr_info(build ? build_hash : probe_hash, &key->hash);
	fmgr_info(get_opcode(build ? build_operator : opno), &key->equal);
	key->scratch = AllocSetContextCreate(CurrentMemoryContext, "bhj key", ALLOCSET_SMALL_SIZES);
}

/* Hashes values of the operator's left type, and compares them with those of its right type. */
void
bhj_key_init_probe(BhjKey *key, Oid opno, Oid collation)
{
	init_join_key(key, opno, collation, false);
}

/* Hashes values of the operator's right type, and compares them with each other. */
void
bhj_key_init_build(BhjKey *key, Oid opno, Oid collation)
{
	init_join_key(key, opno, collation, true);
}

/* Lets a polymorphic equality function learn its argument types, as it can in core's joins. */
void
bhj_key_set_types(BhjKey *key, Oid left, Oid right)
{
	List *args;

	if (key->kind != BHJ_KEY_OTHER)
		return;
	args = list_make2(makeVar(OUTER_VAR, 1, left, -1, key->collation, 0),
					  makeVar(INNER_VAR, 1, right, -1, key->collation, 0));
	fmgr_info_set_expr((Node *) makeFuncExpr(key->equal.fn_oid, BOOLOID, args, InvalidOid,
											 key->collation, COERCE_EXPLICIT_CALL),
					   &key->equal);
}

/* Values of any type are equal under this key if they are identical. */
void
bhj_key_init_identity(BhjKey *key, BhjType type)
{
	*key = (BhjKey){.kind = type.by_value ? BHJ_KEY_WORD : BHJ_KEY_IMAGE, .length = type.length};
}

static pg_attribute_always_inline Bytes
get_bytes(Datum value, BhjKeyKind kind, int length)
{
	const char *pointer = DatumGetPointer(value);
	Bytes bytes = {pointer, 0, NULL};

	if (kind == BHJ_KEY_IMAGE)
	{
		bytes.size = bhj_value_size(pointer, length);
		return bytes;
	}

	if (unlikely(VARATT_IS_EXTERNAL(pointer) || VARATT_IS_COMPRESSED(pointer)))
	{
		CHECK_FOR_INTERRUPTS();
		pointer = bytes.copy = PG_DETOAST_DATUM(value);
	}
	bytes.data = VARDATA_ANY(pointer);
	bytes.size = VARSIZE_ANY_EXHDR(pointer);
	while (kind == BHJ_KEY_PADDED && bytes.size > 0 && bytes.data[bytes.size - 1] == ' ')
		bytes.size--;
	return bytes;
}

static inline void
free_bytes(Bytes bytes)
{
	if (unlikely(bytes.copy != NULL))
		pfree(bytes.copy);
}

static inline uint64
load_word(const char *data)
{
	uint64 word;

	memcpy(&word, data, sizeof(word));
	return word;
}

/* A word that, given their number, differs for any two strings of fewer than 8 bytes. */
static inline uint64
load_short(const char *data, Size size)
{
	uint32 head;
	uint32 tail;

	if (size < sizeof(uint32))
		return size == 0 ?
				   0 :
				   (uint8) data[0] | (uint8) data[size / 2] << 8 | (uint8) data[size - 1] << 16;
	memcpy(&head, data, sizeof(head));
	memcpy(&tail, data + size - sizeof(tail), sizeof(tail));
	return (uint64) head << 32 | tail;
}

/* The last word of a string overlaps the one before it, so nothing past the end is read. */
static pg_attribute_always_inline uint64
hash_bytes_inline(Bytes bytes, uint64 seed)
{
	uint64 hash = bhj_mix(seed + bytes.size);

	if (bytes.size < sizeof(uint64))
		return hash ^ load_short(bytes.data, bytes.size);
	for (Size at = 0; at + sizeof(uint64) < bytes.size; at += sizeof(uint64))
		hash = bhj_mix(hash ^ load_word(bytes.data + at));
	return hash ^ load_word(bytes.data + bytes.size - sizeof(uint64));
}

static pg_attribute_always_inline bool
bytes_differ(Bytes left, Bytes right)
{
	Size size = left.size;
	uint64 difference;

	if (size != right.size)
		return true;
	if (size < sizeof(uint64))
		return load_short(left.data, size) != load_short(right.data, size);
	if (size > 8 * sizeof(uint64))
		return memcmp(left.data, right.data, size) != 0;

	size -= sizeof(uint64);
	difference = load_word(left.data + size) ^ load_word(right.data + size);
	for (Size at = 0; at < size; at += sizeof(uint64))
		difference |= load_word(left.data + at) ^ load_word(right.data + at);
	return difference != 0;
}

/* A null result is not true, as in a qual. */
static bool
call_equality(BhjKey *key, Datum left, Datum right)
{
	LOCAL_FCINFO(call, 2);
	Datum result;

	InitFunctionCallInfoData(*call, &key->equal, 2, key->collation, NULL, NULL);
	call->args[0] = (NullableDatum){left, false};
	call->args[1] = (NullableDatum){right, false};
	result = FunctionCallInvoke(call);
	return !call->isnull && DatumGetBool(result);
}

static Datum
call_key_function(BhjKey *key, FmgrInfo *function, Datum left, Datum right)
{
	MemoryContext caller = MemoryContextSwitchTo(key->scratch);
	Datum result = function == &key->hash ? FunctionCall1Coll(function, key->collation, left) :
											BoolGetDatum(call_equality(key, left, right));

	MemoryContextSwitchTo(caller);
	MemoryContextReset(key->scratch);
	CHECK_FOR_INTERRUPTS();
	return result;
}

static pg_attribute_always_inline void
hash_values(BhjKey *key, BhjKeyKind kind, int length, const Datum *values, BhjSelection selection,
			uint32 *hashes, bool first)
{
	bhj_foreach_row(row, selection)
	{
		uint64 hash = HASH_SEED + (first ? 0 : (uint64) hashes[row] << 24);

		if (kind == BHJ_KEY_WORD)
			hash ^= values[row];
		else if (kind == BHJ_KEY_OTHER)
			hash ^= DatumGetUInt32(call_key_function(key, &key->hash, values[row], 0));
		else
		{
			Bytes bytes = get_bytes(values[row], kind, length);

			hash = hash_bytes_inline(bytes, hash);
			free_bytes(bytes);
		}
		/* One round leaves patterns in keys that are multiples of a large number. */
		hashes[row] = (uint32) (bhj_mix(bhj_mix(hash)) >> 32);
	}
}

static pg_attribute_always_inline int
compare_values(BhjKey *key, BhjKeyKind kind, int length, const Datum *left, const Datum *right,
			   BhjSelection selection, bool *differ)
{
	int ndiffer = 0;

	bhj_foreach_row(row, selection)
	{
		bool differs;

		if (kind == BHJ_KEY_WORD)
			differs = left[row] != right[row];
		else if (kind == BHJ_KEY_OTHER)
			differs = !DatumGetBool(call_key_function(key, &key->equal, left[row], right[row]));
		else
		{
			Bytes left_bytes = get_bytes(left[row], kind, length);
			Bytes right_bytes = get_bytes(right[row], kind, length);

			differs = bytes_differ(left_bytes, right_bytes);
			free_bytes(left_bytes);
			free_bytes(right_bytes);
		}
		differ[row] = differs;
		ndiffer += differs;
	}
	return ndiffer;
}

/* Calls a loop with the key's kind, and the lengths that matter most, as constants. */
#define SPECIALIZE(loop, key, ...)                                                                 \
	((key)->kind == BHJ_KEY_WORD   ? loop(key, BHJ_KEY_WORD, 0, __VA_ARGS__) :                     \
	 (key)->kind == BHJ_KEY_STRING ? loop(key, BHJ_KEY_STRING, -1, __VA_ARGS__) :                  \
	 (key)->kind == BHJ_KEY_PADDED ? loop(key, BHJ_KEY_PADDED, -1, __VA_ARGS__) :                  \
	 (key)->kind == BHJ_KEY_OTHER  ? loop(key, BHJ_KEY_OTHER, 0, __VA_ARGS__) :                    \
	 (key)->length == UUID_LEN	   ? loop(key, BHJ_KEY_IMAGE, UUID_LEN, __VA_ARGS__) :             \
									 loop(key, BHJ_KEY_IMAGE, (key)->length, __VA_ARGS__))

/* Null values leave the hash as it is. */
void
bhj_keys_hash(BhjKey *keys, int nkeys, const BhjVector *vectors, BhjSelection selection,
			  uint32 *hashes)
{
	BhjRow rows[BHJ_BATCH_ROWS];

	for (int i = 0; i < nkeys; i++)
	{
		BhjSelection present = bhj_select_not_null(&vectors[i], 1, selection, rows);

		if (i == 0 && present.count < selection.count)
		{
			bhj_foreach_row(row, selection)
				hashes[row] = 0;
		}
		SPECIALIZE(hash_values, &keys[i], vectors[i].values, present, hashes, i == 0);
	}
}

/* Sets differ for each selected row, and returns how many do.  A null equals a null. */
int
bhj_key_compare(BhjKey *key, BhjVector left, BhjVector right, BhjSelection selection, bool *differ)
{
	BhjRow rows[BHJ_BATCH_ROWS];
	int ndiffer = 0;

	if (left.nulls != NULL || right.nulls != NULL)
	{
		BhjSelection present = {rows, 0};

		bhj_foreach_row(row, selection)
		{
			differ[row] = bhj_is_null(left, row) != bhj_is_null(right, row);
			ndiffer += differ[row];
			bhj_select_if(&present, row, !bhj_is_null(left, row) && !differ[row]);
		}
		selection = present;
	}
	return ndiffer + SPECIALIZE(compare_values, key, left.values, right.values, selection, differ);
}
