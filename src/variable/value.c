/*
 * value.c
 *	  bhj.value(name, key, column_name, otherwise): looks one key up in a variable.
 *
 * It is called for every row of large scans, so all that depends on the names and types is worked
 * out once for each place where it is called, and kept in fn_extra.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "storage/sinval.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "runtime/run_hook.h"
#include "settings.h"
#include "variable/collect.h"
#include "variable/variable.h"

enum
{
	NAME_ARG,
	KEY_ARG,
	COLUMN_ARG,
	OTHERWISE_ARG
};

/* One column of the key, and how to make of a given value one that the table can be probed with. */
typedef struct KeyPart
{
	Oid type; /* the variable's */
	Oid collation;
	const char *name;

	ExprState *cast;
	FmgrInfo *input; /* for a bare literal */
	Oid input_parameter;
	int length; /* of the value if it is passed by value, else of a Datum */

	Datum value;
} KeyPart;

/* Snapshots that one process takes are the same if all of this is. */
typedef struct Circumstances
{
	TransactionId xmax;
	uint32 xcnt;
	int32 subxcnt;
	CommandId command;
	Oid user;
	uint32 epoch;
	uint32 invalidations; /* privileges and policies do not follow the snapshot */
} Circumstances;

typedef struct Lookup
{
	bool reusable; /* if not, the rest must be worked out again */

	/*
	 * A call that reads a column, or is in a running plan, has one query's snapshot.  Any other may
	 * be a PL/pgSQL expression, whose fn_extra lasts from statement to statement.
	 */
	bool in_query;
	bool constant_names;
	Circumstances circumstances;
	text *name;
	text *column_name;

	BhjTable *table;
	const BhjPackedColumn *column;
	BhjType type;
	bool copies_result;
	ExprState *cast; /* from the column to the result */

	bool key_is_row;
	bool key_is_position; /* one integer, into an array or a bitmap */
	TupleDesc row_desc;
	int nkeys;
	KeyPart *parts;
	BhjVector *vectors;
	BhjProbe *probe;

	const char *relation_name;
	ExprContext *econtext;
	MemoryContext memory; /* for all that the pointers above lead to */
} Lookup;

PG_FUNCTION_INFO_V1(bhj_value);

static Circumstances
current_circumstances(void)
{
	Snapshot snapshot = GetActiveSnapshot();

	return (Circumstances){
		.xmax = snapshot->xmax,
		.xcnt = snapshot->xcnt,
		.subxcnt = snapshot->subxcnt,
		.command = snapshot->curcid,
		.user = GetUserId(),
		.epoch = bhj_transaction_epoch,
		.invalidations = (uint32) SharedInvalidMessageCounter,
	};
}

/* Returns false if there is no implicit cast, and sets *cast to NULL if it has nothing to do. */
static bool
prepare_cast(Oid from, Oid to, ExprState **cast)
{
	CaseTestExpr *input = makeNode(CaseTestExpr);
	Node *expr;

	/* Integers are held sign-extended. */
	*cast = NULL;
	if (from == to || ((from == INT2OID || from == INT4OID) && (to == INT4OID || to == INT8OID)))
		return true;

	input->typeId = from;
	input->typeMod = -1;
	input->collation = get_typcollation(from);
	expr = coerce_to_target_type(NULL, (Node *) input, from, to, -1, COERCION_IMPLICIT,
								 COERCE_IMPLICIT_CAST, -1);
	if (expr == NULL)
		return false;
	if (!IsA(expr, RelabelType) || ((RelabelType *) expr)->arg != (Expr *) input)
	{
		assign_expr_collations(NULL, expr);
		*cast = ExecInitExpr(expression_planner((Expr *) expr), NULL);
	}
	return true;
}

static Datum
apply_cast(Lookup *lookup, ExprState *cast, Datum value, bool *is_null)
{
	lookup->econtext->caseValue_datum = value;
	lookup->econtext->caseValue_isNull = *is_null;
	return ExecEvalExpr(cast, lookup->econtext, is_null);
}

/* The operator that compares the two types and finds what the key's own equality would. */
static Oid
cross_type_operator(Oid given, const KeyPart *part)
{
	TypeCacheEntry *entry = lookup_type_cache(part->type, TYPECACHE_HASH_OPFAMILY);
	Oid equality =
		get_opfamily_member(entry->hash_opf, given, entry->hash_opintype, HTEqualStrategyNumber);

	if (OidIsValid(equality) && bhj_key_kind(equality, part->collation) ==
									bhj_key_kind(bhj_key_operator(part->type), part->collation))
		return equality;
	return InvalidOid;
}

static void
prepare_key_part(Lookup *lookup, int index, Oid given)
{
	KeyPart *part = &lookup->parts[index];
	Oid equality;
	BhjType probed;

	given = getBaseType(given);
	equality = cross_type_operator(given, part);
	probed = bhj_type(OidIsValid(equality) ? given : part->type);

	part->input = NULL;
	part->cast = NULL;
	if (given == UNKNOWNOID)
	{
		Oid function;

		getTypeInputInfo(part->type, &function, &part->input_parameter);
		fmgr_info(function, part->input = palloc(sizeof(FmgrInfo)));
	}
	else if (!OidIsValid(equality) && !(given == RECORDOID && type_is_rowtype(part->type)) &&
			 !prepare_cast(given, part->type, &part->cast))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("key \"%s\" of broadcast variable \"%s\" is of type %s but the given key is "
					   "of type %s",
					   part->name, lookup->relation_name, format_type_be(part->type),
					   format_type_be(given)),
				errhint("Cast the key with ::%s.", format_type_with_typemod(part->type, -1)));

	part->length = probed.by_value ? probed.length : (int) sizeof(Datum);
	bhj_key_init_probe(&lookup->probe->keys[index],
					   OidIsValid(equality) ? equality : bhj_key_operator(part->type),
					   part->collation);
}

static void
check_key_count(const Lookup *lookup, int given)
{
	StringInfoData names;

	if (given == lookup->nkeys)
		return;
	initStringInfo(&names);
	for (int i = 0; i < lookup->nkeys; i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "",
						 quote_identifier(lookup->parts[i].name));
	ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg_plural("broadcast variable \"%s\" has %d key column but the given key has %d",
						  "broadcast variable \"%s\" has %d key columns but the given key has %d",
						  lookup->nkeys, lookup->relation_name, lookup->nkeys, given),
			errhint("Write the key as ROW(%s).", names.data));
}

/* The types of a record's fields are known only from its value. */
static void
prepare_row(Lookup *lookup, Oid type, int32 typmod)
{
	MemoryContext caller = MemoryContextSwitchTo(lookup->memory);
	TupleDesc desc = lookup_rowtype_tupdesc_copy(type, typmod);
	int count = 0;

	lookup->row_desc = NULL;
	for (int i = 0; i < desc->natts; i++)
		count += !TupleDescAttr(desc, i)->attisdropped;
	check_key_count(lookup, count);

	count = 0;
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			prepare_key_part(lookup, count++, TupleDescAttr(desc, i)->atttypid);
	}
	lookup->row_desc = desc;
	MemoryContextSwitchTo(caller);
}

static void
prepare_keys(Lookup *lookup, const BhjVariable *variable, Oid given)
{
	int nkeys = lookup->nkeys = variable->nkeys;

	lookup->parts = palloc0(nkeys * sizeof(KeyPart));
	lookup->vectors = palloc(nkeys * sizeof(BhjVector));
	lookup->probe = palloc(sizeof(BhjProbe));
	lookup->probe->nkeys = nkeys;
	lookup->probe->keys = palloc(nkeys * sizeof(BhjKey));
	for (int i = 0; i < nkeys; i++)
	{
		Form_pg_attribute key = bhj_variable_attribute(variable, i);

		lookup->parts[i].type = getBaseType(key->atttypid);
		lookup->parts[i].collation = key->attcollation;
		lookup->parts[i].name = pstrdup(NameStr(key->attname));
		lookup->vectors[i] = (BhjVector){&lookup->parts[i].value, NULL};
	}

	lookup->row_desc = NULL;
	lookup->key_is_row =
		type_is_rowtype(given) && (nkeys > 1 || !type_is_rowtype(lookup->parts[0].type));
	if (!lookup->key_is_row)
	{
		check_key_count(lookup, 1);
		prepare_key_part(lookup, 0, given);
	}
}

static void
prepare_result(Lookup *lookup, Form_pg_attribute column, Oid result)
{
	/* Only a lookup that is never prepared again keeps its table for as long as its query. */
	lookup->type = bhj_type(column->atttypid);
	lookup->copies_result = !lookup->type.by_value && !(lookup->in_query && lookup->constant_names);
	if (!prepare_cast(column->atttypid, result, &lookup->cast))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of broadcast variable \"%s\" is of type %s but \"otherwise\" "
					   "is of type %s",
					   NameStr(column->attname), lookup->relation_name,
					   format_type_be(column->atttypid), format_type_be(result)),
				errdetail("The result has the type of \"otherwise\"."),
				errhint("Cast that argument with ::%s.",
						format_type_with_typemod(column->atttypid, -1)));
}

/* What SELECT column FROM variable WHERE keys = ... would need. */
static void
check_privileges(const BhjVariable *variable, AttrNumber column)
{
	Oid relation = RelationGetRelid(variable->relation);

	if (pg_class_aclcheck(relation, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
		return;
	for (int i = 0; i <= variable->nkeys; i++)
	{
		if (pg_attribute_aclcheck(relation, i < variable->nkeys ? variable->attributes[i] : column,
								  GetUserId(), ACL_SELECT) != ACLCHECK_OK)
			aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE,
						   RelationGetRelationName(variable->relation));
	}
}

/* Builds a table of the keys and one column from what the user can SELECT. */
static BhjTable *
build_from_select(const BhjVariable *variable, AttrNumber column)
{
	Relation relation = variable->relation;
	const char *name = RelationGetRelationName(relation);
	TupleDesc desc = RelationGetDescr(relation);
	AttrNumber *attributes = palloc((variable->nkeys + 1) * sizeof(AttrNumber));
	MemoryContext memory = CurrentMemoryContext;
	BhjTableDraft *draft = NULL;
	StringInfoData query;
	BhjRows *rows;
	void *bytes;

	initStringInfo(&query);
	for (int i = 0; i <= variable->nkeys; i++)
	{
		attributes[i] = i < variable->nkeys ? variable->attributes[i] : column;
		appendStringInfo(&query, "%s %s", i > 0 ? "," : "SELECT",
						 quote_identifier(SPI_fname(desc, attributes[i])));
	}
	appendStringInfo(&query, " FROM %s",
					 quote_qualified_identifier(SPI_getnspname(relation), name));

	SPI_connect();
	rows = bhj_rows_create(
		bhj_variable_spec(desc, attributes, variable->nkeys + 1, variable->nkeys), true);
	if (bhj_collect_query(rows, SPI_prepare(query.data, 0, NULL), name))
		draft = bhj_table_draft(rows, bhj_kb_to_bytes(bhj_max_broadcast_size));
	if (draft == NULL)
		bhj_report_variable_too_large(name);
	MemoryContextSwitchTo(memory);
	bytes = bhj_draft_write_local(draft);
	SPI_finish();
	return bhj_table_open(bytes);
}

/* Returns false if the table is good for only one statement. */
static bool
open_table(Lookup *lookup, const BhjVariable *variable, AttrNumber attribute)
{
	Relation relation = variable->relation;
	bool has_policies =
		check_enable_rls(RelationGetRelid(relation), InvalidOid, false) == RLS_ENABLED;
	int column;

	lookup->table = NULL;
	if (!has_policies && find_inheritance_children(RelationGetRelid(relation), NoLock) == NIL)
		lookup->table = bhj_variable_open(variable, GetActiveSnapshot(), lookup->memory);

	if (lookup->table != NULL)
		column = bhj_variable_column(variable, attribute);
	else
	{
		lookup->table = build_from_select(variable, attribute);
		column = variable->nkeys;
	}
	lookup->column = &lookup->table->columns[column];
	lookup->probe->table = lookup->table;
	lookup->key_is_position = lookup->table->header->layout != BHJ_LAYOUT_HASH &&
							  !lookup->key_is_row && lookup->parts[0].cast == NULL &&
							  lookup->parts[0].input == NULL;

	/* A policy may read any setting. */
	return !has_policies;
}

/* A bare NULL stands for a key of any number of columns. */
static Oid
key_type(FmgrInfo *flinfo)
{
	Const *key = list_nth(((FuncExpr *) flinfo->fn_expr)->args, KEY_ARG);

	if (IsA(key, Const) && key->constisnull && key->consttype == UNKNOWNOID)
		return RECORDOID;
	return get_fn_expr_argtype(flinfo, KEY_ARG);
}

static Lookup *
create_lookup(FmgrInfo *flinfo)
{
	Lookup *lookup = MemoryContextAllocZero(flinfo->fn_mcxt, sizeof(Lookup));
	List *args;

	if (flinfo->fn_expr == NULL || !IsA(flinfo->fn_expr, FuncExpr))
		elog(ERROR, "could not determine the argument types of bhj.value");
	args = ((FuncExpr *) flinfo->fn_expr)->args;
	lookup->in_query = contain_var_clause((Node *) args) || bhj_run_owns_call(flinfo);
	lookup->constant_names =
		IsA(list_nth(args, NAME_ARG), Const) && IsA(list_nth(args, COLUMN_ARG), Const);
	lookup->memory = AllocSetContextCreate(flinfo->fn_mcxt, "bhj.value", ALLOCSET_DEFAULT_SIZES);
	return flinfo->fn_extra = lookup;
}

static Lookup *
prepare_lookup(FunctionCallInfo fcinfo)
{
	FmgrInfo *flinfo = fcinfo->flinfo;
	Lookup *lookup = flinfo->fn_extra ? flinfo->fn_extra : create_lookup(flinfo);
	MemoryContext caller = MemoryContextSwitchTo(lookup->memory);
	bool needs_snapshot = !ActiveSnapshotSet();
	Relation relation;
	BhjVariable *variable;
	AttrNumber column;

	/* After a COMMIT, PL/pgSQL may check a domain's constraints before it takes one. */
	if (needs_snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());

	lookup->reusable = false;
	MemoryContextReset(lookup->memory);
	lookup->name = PG_GETARG_TEXT_P_COPY(NAME_ARG);
	lookup->column_name = PG_GETARG_TEXT_P_COPY(COLUMN_ARG);
	lookup->circumstances = current_circumstances();
	lookup->econtext = CreateStandaloneExprContext();

	relation =
		relation_openrv(bhj_parse_variable_name(text_to_cstring(lookup->name)), AccessShareLock);
	variable = bhj_variable_require(relation);
	lookup->relation_name = pstrdup(RelationGetRelationName(relation));
	column = bhj_find_attribute(RelationGetDescr(relation), text_to_cstring(lookup->column_name),
								lookup->relation_name);
	check_privileges(variable, column);
	prepare_keys(lookup, variable, key_type(flinfo));
	prepare_result(lookup, TupleDescAttr(RelationGetDescr(relation), column - 1),
				   get_fn_expr_rettype(flinfo));
	lookup->reusable = open_table(lookup, variable, column) || lookup->in_query;
	relation_close(relation, NoLock);

	if (needs_snapshot)
		PopActiveSnapshot();
	MemoryContextSwitchTo(caller);
	return lookup;
}

static bool
same_text(const text *kept, const text *given)
{
	return VARSIZE_ANY_EXHDR(kept) == VARSIZE_ANY_EXHDR(given) &&
		   memcmp(VARDATA_ANY(kept), VARDATA_ANY(given), VARSIZE_ANY_EXHDR(kept)) == 0;
}

static bool
is_current(const Lookup *lookup, FunctionCallInfo fcinfo)
{
	if (lookup == NULL || !lookup->reusable)
		return false;
	if (!lookup->in_query)
	{
		Circumstances now;

		if (!ActiveSnapshotSet())
			return false;
		now = current_circumstances();
		if (memcmp(&now, &lookup->circumstances, sizeof(now)) != 0)
			return false;
	}
	return lookup->constant_names ||
		   (same_text(lookup->name, PG_GETARG_TEXT_PP(NAME_ARG)) &&
			same_text(lookup->column_name, PG_GETARG_TEXT_PP(COLUMN_ARG)));
}

/* Returns false if the part is null. */
static inline bool
set_key_part(Lookup *lookup, KeyPart *part, Datum value)
{
	bool is_null = false;

	if (part->input != NULL)
		value = InputFunctionCall(part->input, DatumGetCString(value), part->input_parameter, -1);
	else if (part->cast != NULL)
		value = apply_cast(lookup, part->cast, value, &is_null);
	part->value = bhj_sign_extend(value, part->length);
	return !is_null;
}

static bool
set_key_from_row(Lookup *lookup, HeapTupleHeader row)
{
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row};
	TupleDesc desc = lookup->row_desc;
	KeyPart *part = lookup->parts;

	if (desc == NULL || desc->tdtypeid != HeapTupleHeaderGetTypeId(row) ||
		desc->tdtypmod != HeapTupleHeaderGetTypMod(row))
	{
		prepare_row(lookup, HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
		desc = lookup->row_desc;
	}

	for (int i = 0; i < desc->natts; i++)
	{
		bool is_null;
		Datum value;

		if (TupleDescAttr(desc, i)->attisdropped)
			continue;
		value = heap_getattr(&tuple, i + 1, desc, &is_null);
		if (is_null || !set_key_part(lookup, part++, value))
			return false;
	}
	return true;
}

/* Returns the key's number, or BHJ_NO_KEY. */
static pg_noinline uint32
probe_key(Lookup *lookup, Datum key)
{
	BhjRow row = 0;
	BhjSelection found;

	if (lookup->key_is_row ? !set_key_from_row(lookup, DatumGetHeapTupleHeader(key)) :
							 !set_key_part(lookup, &lookup->parts[0], key))
		return BHJ_NO_KEY;
	found = bhj_probe_find(lookup->probe, lookup->vectors, (BhjSelection){&row, 1}, &row);
	bhj_probe_number(lookup->probe, found);
	return found.count > 0 ? lookup->probe->numbers[0] : BHJ_NO_KEY;
}

static pg_noinline void
report_duplicates(const Lookup *lookup, uint32 count)
{
	ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
			errmsg("more than one row of broadcast variable \"%s\" has the given key",
				   lookup->relation_name),
			errdetail("The key has %u rows.", count),
			errhint("Join to the variable instead, or make its keys unique."));
}

Datum
bhj_value(PG_FUNCTION_ARGS)
{
	Lookup *lookup = fcinfo->flinfo->fn_extra;
	const uint32 *starts;
	uint32 row;
	Datum result = 0;

	if (unlikely(PG_ARGISNULL(NAME_ARG) || PG_ARGISNULL(COLUMN_ARG)))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("argument \"%s\" must not be null",
					   PG_ARGISNULL(NAME_ARG) ? "name" : "column_name"));
	if (unlikely(!is_current(lookup, fcinfo)))
		lookup = prepare_lookup(fcinfo);

	if (PG_ARGISNULL(KEY_ARG))
		row = BHJ_NO_KEY;
	else if (lookup->key_is_position)
		row = bhj_find_position(lookup->table,
								bhj_sign_extend(PG_GETARG_DATUM(KEY_ARG), lookup->parts[0].length));
	else
		row = probe_key(lookup, PG_GETARG_DATUM(KEY_ARG));
	if (row == BHJ_NO_KEY)
	{
		fcinfo->isnull = PG_ARGISNULL(OTHERWISE_ARG);
		return PG_GETARG_DATUM(OTHERWISE_ARG);
	}

	starts = lookup->table->starts;
	if (starts != NULL)
	{
		if (starts[row + 1] - starts[row] > 1)
			report_duplicates(lookup, starts[row + 1] - starts[row]);
		row = starts[row];
	}

	fcinfo->isnull = lookup->column->nulls != NULL && bhj_get_bit(lookup->column->nulls, row);
	if (!fcinfo->isnull)
	{
		result = bhj_column_value(lookup->column, row);
		if (lookup->copies_result)
			result = bhj_copy_value(result, lookup->type, CurrentMemoryContext);
	}
	return lookup->cast ? apply_cast(lookup, lookup->cast, result, &fcinfo->isnull) : result;
}
