/*
 * expr_like.c
 *	  LIKE with a constant pattern whose only wildcard is %.
 *
 * Such a pattern is a row of pieces to be found in order.  Unlike core's function this cannot fail,
 * so a scan may run it early and on whole batches.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "batch/expr_internal.h"

typedef struct Piece
{
	const char *data;
	Size size;
} Piece;

/* The first piece starts the string and the last one ends it.  They may be empty. */
typedef struct Like
{
	BhjExpr expr;
	BhjExpr *arg;
	bool negated;
	int npieces;
	Piece *pieces;
} Like;

/* Returns the end of the first occurrence, or NULL. */
static const char *
find_piece(const char *start, const char *end, Piece piece)
{
	if (piece.size == 0)
		return start;
	while ((Size) (end - start) >= piece.size &&
		   (start = memchr(start, piece.data[0], end - start - piece.size + 1)) != NULL)
	{
		if (start[piece.size - 1] == piece.data[piece.size - 1] &&
			memcmp(start, piece.data, piece.size) == 0)
			return start + piece.size;
		start++;
		CHECK_FOR_INTERRUPTS();
	}
	return NULL;
}

static bool
matches(const Like *like, const char *start, Size size)
{
	Piece first = like->pieces[0];
	Piece last = like->pieces[like->npieces - 1];
	const char *end = start + size;

	if (like->npieces == 1)
		return size == first.size && memcmp(start, first.data, size) == 0;
	if (size < first.size + last.size ||
		(first.size > 0 && memcmp(start, first.data, first.size) != 0) ||
		(last.size > 0 && memcmp(end - last.size, last.data, last.size) != 0))
		return false;

	start += first.size;
	for (int i = 1; i < like->npieces - 1 && start != NULL; i++)
		start = find_piece(start, end - last.size, like->pieces[i]);
	return start != NULL;
}

static BhjVector
eval_like(BhjExpr *expr, const BhjBatch *batch, BhjSelection selection)
{
	Like *like = (Like *) expr;
	BhjRow rows[BHJ_BATCH_ROWS];
	BhjVector strings;
	BhjVector result;

	selection = bhj_eval_strict(expr, &like->arg, 1, batch, selection, &strings, rows, &result);
	bhj_foreach_row(row, selection)
	{
		text *string = DatumGetTextPP(strings.values[row]);

		result.values[row] =
			matches(like, VARDATA_ANY(string), VARSIZE_ANY_EXHDR(string)) != like->negated;
		if (PointerGetDatum(string) != strings.values[row])
		{
			pfree(string);
			CHECK_FOR_INTERRUPTS();
		}
	}
	return result;
}

/* In other multibyte encodings, a piece's bytes might be found in the middle of a character. */
static bool
can_match_bytes(Oid collation)
{
	return (GetDatabaseEncoding() == PG_UTF8 || pg_database_encoding_max_length() == 1) &&
		   OidIsValid(collation) && get_collation_isdeterministic(collation);
}

BhjExpr *
bhj_compile_like(BhjExprScope *scope, OpExpr *op)
{
	bool negated = op->opfuncid == F_TEXTNLIKE || op->opfuncid == F_BPCHARNLIKE;
	Const *constant = llast(op->args);
	const char *pattern;
	Like *like;

	if ((!negated && op->opfuncid != F_TEXTLIKE && op->opfuncid != F_BPCHARLIKE) ||
		!IsA(constant, Const) || constant->constisnull || !can_match_bytes(op->inputcollid))
		return NULL;
	pattern = TextDatumGetCString(constant->constvalue);
	if (strpbrk(pattern, "_\\") != NULL)
		return NULL;

	bhj_check_execute(op->opfuncid, GetUserId());
	like = bhj_expr_create(scope, sizeof(Like), eval_like, 2 * BHJ_COST_BYTES);
	like->arg = bhj_expr_adopt(&like->expr, bhj_compile(scope, linitial(op->args), false));
	like->negated = negated;
	like->npieces = 1;
	for (const char *c = pattern; *c != '\0'; c++)
		like->npieces += *c == '%';
	like->pieces = palloc(like->npieces * sizeof(Piece));
	for (int i = 0; i < like->npieces; i++)
	{
		like->pieces[i] = (Piece){pattern, strcspn(pattern, "%")};
		pattern += like->pieces[i].size + 1;
	}
	return &like->expr;
}
