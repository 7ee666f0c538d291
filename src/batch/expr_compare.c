/*
 * expr_compare.c
 *	  Typed loops for the six comparisons.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/date.h"
#include "utils/float.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"
#include "utils/uuid.h"

#include "batch/decimal.h"
#include "batch/expr_internal.h"
#include "batch/key.h"

/* A comparison is the set of outcomes for which it is true. */
#define LESS 1
#define EQUAL 2
#define GREATER 4

/* Bringing an ordinary decimal to a larger scale than this may overflow. */
#define MANY_PLACES 8

/* How an operand is read. */
typedef enum Operand
{
	OPERAND_NONE,
	OPERAND_WORD,
	OPERAND_DATE, /* beside a timestamp */
	OPERAND_FLOAT4,
	OPERAND_FLOAT8,
	OPERAND_DECIMAL,
	OPERAND_UUID,
	OPERAND_KEY /* only equality can be told */
} Operand;

typedef struct Form
{
	int outcomes;
	Operand left;
	Operand right;
	Oid equality; /* for OPERAND_KEY */
} Form;

typedef struct Comparison
{
	BhjExpr expr;
	Form form;
	BhjExpr *args[2];
	BhjKey key;
} Comparison;

static Operand
ordered_operand(Oid type, Oid other_type)
{
	switch (type)
	{
		case INT2OID:
		case INT4OID:
		case INT8OID:
			return OPERAND_WORD;
		case BOOLOID:
		case TIMEOID:
		case TIMESTAMPTZOID:
			return other_type == type ? OPERAND_WORD : OPERAND_NONE;
		case TIMESTAMPOID:
			return OPERAND_WORD;
		case DATEOID:
			return other_type == type ? OPERAND_WORD : OPERAND_DATE;
		case FLOAT4OID:
			return OPERAND_FLOAT4;
		case FLOAT8OID:
			return OPERAND_FLOAT8;
		case NUMERICOID:
			return OPERAND_DECIMAL;
		case UUIDOID:
			return OPERAND_UUID;
		default:
			return OPERAND_NONE;
	}
}

static bool
find_form(Oid opno, Oid collation, Form *form)
{
	static const int outcomes[BTMaxStrategyNumber + 1] = {
		0, LESS, LESS | EQUAL, EQUAL, GREATER | EQUAL, GREATER};
	Oid negator = get_negator(opno);
	Oid left;
	Oid right;

	if (opno >= FirstGenbkiObjectId)
		return false;

	op_input_types(opno, &left, &right);
	*form = (Form){0, ordered_operand(left, right), ordered_operand(right, left), InvalidOid};
	if (form->left != OPERAND_NONE && form->right != OPERAND_NONE)
	{
		Oid family = lookup_type_cache(left, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

		form->outcomes = outcomes[get_op_opfamily_strategy(opno, family)];
		if (get_op_opfamily_strategy(negator, family) == BTEqualStrategyNumber)
			form->outcomes = LESS | GREATER;
	}
	else if (bhj_key_kind(opno, collation) != BHJ_KEY_OTHER)
		*form = (Form){EQUAL, OPERAND_KEY, OPERAND_KEY, opno};
	else if (OidIsValid(negator) && bhj_key_kind(negator, collation) != BHJ_KEY_OTHER)
		*form = (Form){LESS | GREATER, OPERAND_KEY, OPERAND_KEY, negator};
	return form->outcomes != 0;
}

/* Is there a loop for this operator?  If so, does it take decimals? */
bool
bhj_has_comparison(Oid opno, Oid collation, bool *decimal)
{
	Form form;
	bool found = find_form(opno, collation, &form);

	*decimal = found && form.left == OPERAND_DECIMAL;
	return found;
}

/* A date past the last timestamp sorts after all of them, but before infinity. */
static inline int64
word_operand(Datum value, Operand operand)
{
	int64 word = DatumGetInt64(value);

	if (operand != OPERAND_DATE)
		return word;
	if (unlikely(DATE_NOT_FINITE(word)))
		return DATE_IS_NOBEGIN(word) ? DT_NOBEGIN : DT_NOEND;
	return word >= TIMESTAMP_END_JULIAN - POSTGRES_EPOCH_JDATE ? DT_NOEND - 1 :
																 word * USECS_PER_DAY;
}

static inline float8
float_operand(Datum value, Operand operand)
{
	return operand == OPERAND_FLOAT4 ? DatumGetFloat4(value) : DatumGetFloat8(value);
}

/* Returns LESS, EQUAL or GREATER. */
static pg_attribute_always_inline int
compare(Operand kind, Form form, Datum left, Datum right, MemoryContext scratch)
{
	int64 a = 0;
	int64 b = 0;

	if (kind == OPERAND_WORD)
	{
		a = word_operand(left, form.left);
		b = word_operand(right, form.right);
	}
	else if (kind == OPERAND_FLOAT8)
	{
		a = float8_gt(float_operand(left, form.left), float_operand(right, form.right));
		b = float8_lt(float_operand(left, form.left), float_operand(right, form.right));
	}
	else if (kind == OPERAND_UUID)
		a = memcmp(DatumGetPointer(left), DatumGetPointer(right), UUID_LEN);
	else
		a = bhj_decimal_compare(left, right, scratch);
	return 1 << (1 + (a > b) - (a < b));
}

static pg_attribute_always_inline void
compare_all(Comparison *self, Operand kind, const BhjVector *vectors, BhjSelection selection)
{
	const Datum *left = vectors[0].values;
	const Datum *right = vectors[1].values;
	Datum *results = self->expr.space.values;
	MemoryContext scratch = bhj_row_memory(&self->expr);
	Form form = self->form;

	bhj_foreach_row(row, selection)
		results[row] = (compare(kind, form, left[row], right[row], scratch) & form.outcomes) != 0;
}

/* A constant such as an average has too many places for the loop, and does not need them. */
static void
compare_decimals(Comparison *self, BhjVector *vectors, BhjSelection selection)
{
	int side = self->args[1]->constant ? 1 : 0;
	Datum constant = self->args[side]->constant ? vectors[side].values[0] : 0;
	Datum stand_ins[BHJ_BATCH_ROWS];

	if (self->args[side]->constant && selection.count > 1 &&
		(!bhj_decimal_is_scaled(constant) || bhj_decimal_scale(constant) > MANY_PLACES))
	{
		constant = bhj_decimal_stand_in(constant, vectors[1 - side].values, selection,
										bhj_row_memory(&self->expr));
		bhj_foreach_row(row, selection)
			stand_ins[row] = constant;
		vectors[side].values = stand_ins;
	}
	compare_all(self, OPERAND_DECIMAL, vectors, selection);
}

static void
compare_keys(Comparison *self, const BhjVector *vectors, BhjSelection selection)
{
	Datum *results = self->expr.space.values;
	bool wanted = self->form.outcomes != EQUAL;
	bool differ[BHJ_BATCH_ROWS];

	bhj_key_compare(&self->key, (BhjVector){vectors[0].values}, (BhjVector){vectors[1].values},
					selection, differ);
	bhj_foreach_row(row, selection)
		results[row] = differ[row] == wanted;
}

static BhjVector
eval_comparison(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Comparison *self = (Comparison *) expr;
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjVector vectors[2];
	BhjVector result;

	selection = bhj_eval_strict(expr, self->args, 2, batch, selection, vectors, rows, &result);
	switch (self->form.left)
	{
		case OPERAND_WORD:
		case OPERAND_DATE:
			compare_all(self, OPERAND_WORD, vectors, selection);
			break;
		case OPERAND_FLOAT4:
		case OPERAND_FLOAT8:
			compare_all(self, OPERAND_FLOAT8, vectors, selection);
			break;
		case OPERAND_DECIMAL:
			compare_decimals(self, vectors, selection);
			break;
		case OPERAND_UUID:
			compare_all(self, OPERAND_UUID, vectors, selection);
			break;
		default:
			compare_keys(self, vectors, selection);
	}
	return result;
}

static pg_attribute_always_inline BhjSelection
select_range(const Datum *values, Operand operand, BhjSelection selection, uint64 low, uint64 span,
			 bool inside)
{
	BhjSelection kept = {selection.rows, 0};

	bhj_foreach_row(row, selection)
		bhj_select_if(&kept, row,
					  ((uint64) word_operand(values[row], operand) - low <= span) == inside);
	return kept;
}

/* Any comparison of words with a constant is a test for one range, or for being outside it. */
static void
filter_range(BhjExpr *expr, BhjBatch *batch)
{
	Comparison *self = (Comparison *) expr;
	BhjSelection selection = batch->selection;
	BhjVector values = self->args[0]->eval(self->args[0], batch, selection);
	BhjVector constant = self->args[1]->eval(self->args[1], batch, selection);
	bool inside = (self->form.outcomes & EQUAL) != 0;
	int outcomes = inside ? self->form.outcomes : ~self->form.outcomes;
	int64 bound = word_operand(constant.values[0], self->form.right);
	uint64 low = outcomes & LESS ? PG_INT64_MIN : bound;
	uint64 high = outcomes & GREATER ? PG_INT64_MAX : bound;

	selection = bhj_select_not_null(&values, 1, selection, selection.rows);
	if (constant.nulls != NULL)
		batch->selection.count = 0;
	else if (self->form.left == OPERAND_DATE)
		batch->selection =
			select_range(values.values, OPERAND_DATE, selection, low, high - low, inside);
	else
		batch->selection =
			select_range(values.values, OPERAND_WORD, selection, low, high - low, inside);
}

/* The operator must be one that bhj_has_comparison accepts. */
BhjExpr *
bhj_make_comparison(Oid opno, Oid collation, BhjExpr *left, BhjExpr *right)
{
	Comparison *self =
		bhj_expr_create(left->scope, sizeof(Comparison), eval_comparison, BHJ_COST_WORD);

	bhj_check_execute(get_opcode(opno), GetUserId());
	find_form(opno, collation, &self->form);
	self->args[0] = bhj_expr_adopt(&self->expr, left);
	self->args[1] = bhj_expr_adopt(&self->expr, right);

	if (self->form.left == OPERAND_KEY)
		bhj_key_init_probe(&self->key, self->form.equality, collation);
	if (self->form.left != OPERAND_WORD && self->form.left != OPERAND_DATE)
		self->expr.cost += BHJ_COST_BYTES;
	else if (right->constant)
		self->expr.filter = filter_range;
	return &self->expr;
}
