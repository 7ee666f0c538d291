/*
 * key.h
 *	  Hashes and compares vectors of join keys, group keys and dictionary values.
 */
#ifndef BHJ_KEY_H
#define BHJ_KEY_H

#include "fmgr.h"

#include "batch/batch.h"

/* What makes two values equal. */
typedef enum BhjKeyKind
{
	BHJ_KEY_WORD,	/* the same word */
	BHJ_KEY_IMAGE,	/* the same bytes as they lie, header and all */
	BHJ_KEY_STRING, /* the same bytes once detoasted */
	BHJ_KEY_PADDED, /* likewise, trailing spaces aside */
	BHJ_KEY_OTHER	/* the operator's own functions say */
} BhjKeyKind;

typedef struct BhjKey
{
	BhjKeyKind kind;
	int16 length; /* of the type, for BHJ_KEY_IMAGE */

	/* For BHJ_KEY_OTHER. */
	Oid collation;
	FmgrInfo hash;
	FmgrInfo equal;
	MemoryContext scratch;
} BhjKey;

extern BhjKeyKind bhj_key_kind(Oid opno, Oid collation);
extern void bhj_key_init_probe(BhjKey *key, Oid opno, Oid collation);
extern void bhj_key_init_build(BhjKey *key, Oid opno, Oid collation);
extern void bhj_key_set_types(BhjKey *key, Oid left, Oid right);
extern void bhj_key_init_identity(BhjKey *key, BhjType type);

extern void bhj_keys_hash(BhjKey *keys, int nkeys, const BhjVector *vectors, BhjSelection selection,
						  uint32 *hashes);
extern int bhj_key_compare(BhjKey *key, BhjVector left, BhjVector right, BhjSelection selection,
						   bool *differ);

/* Spreads every bit of a word over the result. */
static inline uint64
bhj_mix(uint64 word)
{
	uint128 product = (uint128) word * UINT64CONST(0x9E3779B97F4A7C15);

	return (uint64) (product >> 64) ^ (uint64) product;
}

#endif
