/*
 * parse.c
 *	  Parses the text of a hint comment or of bhj.hints.
 *
 *	  hints:  { keyword "(" name { [","] name } ")" [","] }
 *	  name:   [ identifier "." ] identifier
 *
 * Nothing here raises an error: bad text is set aside for a warning, and parsing goes on after it.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "planner/hints/hint.h"

/* Longest piece of bad text that a warning repeats, in bytes. */
#define MAX_QUOTED_TEXT 80

typedef struct Keyword
{
	const char *word;
	BhjHintKind kind;
} Keyword;

static const Keyword keywords[] = {
	{"BROADCAST", BHJ_HINT_BROADCAST},		 {"BROADCASTJOIN", BHJ_HINT_BROADCAST},
	{"MAPJOIN", BHJ_HINT_BROADCAST},		 {"MERGE", BHJ_HINT_MERGE},
	{"SHUFFLE_MERGE", BHJ_HINT_MERGE},		 {"MERGEJOIN", BHJ_HINT_MERGE},
	{"SHUFFLE_HASH", BHJ_HINT_HASH},		 {"SHUFFLE_REPLICATE_NL", BHJ_HINT_NESTED_LOOP},
	{"NO_BROADCAST", BHJ_HINT_NO_BROADCAST},
};

/* pg_hint_plan shares the comment.  Its MergeJoin is also a keyword of ours. */
static const char *const pg_hint_plan_keywords[] = {
	"BitmapScan", "BitmapScanRegexp", "DisableIndex",
	"HashJoin",	  "IndexOnlyScan",	  "IndexOnlyScanRegexp",
	"IndexScan",  "IndexScanRegexp",  "Leading",
	"Memoize",	  "NestLoop",		  "NoBitmapScan",
	"NoHashJoin", "NoIndexOnlyScan",  "NoIndexScan",
	"NoMemoize",  "NoMergeJoin",	  "NoNestLoop",
	"NoSeqScan",  "NoTidScan",		  "Parallel",
	"Rows",		  "SeqScan",		  "Set",
	"TidScan",
};

typedef struct Parser
{
	const char *next;
	bool from_setting;
	const char *problem; /* what is wrong with the current hint */
} Parser;

static bool
is_word_char(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
		   c == '$' || IS_HIGHBIT_SET(c);
}

/* Spark quotes names with backticks, and also takes them as strings. */
static bool
is_quote(char c)
{
	return c == '"' || c == '`' || c == '\'';
}

/* Skips white space and comments, and the delimiters of a hint comment pasted into bhj.hints. */
static void
skip_space(Parser *parser)
{
	for (;;)
	{
		const char *start = parser->next;

		if (scanner_isspace(*start))
			parser->next++;
		else if (strncmp(start, BHJ_HINT_OPENER, strlen(BHJ_HINT_OPENER)) == 0)
			parser->next += strlen(BHJ_HINT_OPENER);
		else if (strncmp(start, "*/", 2) == 0)
			parser->next += 2;
		else if ((parser->next = bhj_skip_comment(start)) == start)
			return;
	}
}

static bool
accept_char(Parser *parser, char c)
{
	const char *start = parser->next;

	skip_space(parser);
	if (*parser->next != c)
	{
		parser->next = start;
		return false;
	}
	parser->next++;
	return true;
}

static void *
fail(Parser *parser, const char *problem)
{
	parser->problem = problem;
	return NULL;
}

/* Returns the next word in lower case; it may be empty. */
static char *
parse_word(Parser *parser)
{
	const char *start = parser->next;

	while (is_word_char(*parser->next))
		parser->next++;
	return downcase_truncate_identifier(start, parser->next - start, false);
}

static char *
parse_quoted(Parser *parser)
{
	char quote = *parser->next++;
	StringInfoData name;

	initStringInfo(&name);
	for (;;)
	{
		if (*parser->next == '\0')
			return fail(parser, "A quoted name is not terminated.");
		if (*parser->next == quote && *++parser->next != quote)
			break;
		appendStringInfoChar(&name, *parser->next++);
	}
	truncate_identifier(name.data, name.len, false);
	return name.data;
}

static char *
parse_identifier(Parser *parser)
{
	char *name;

	skip_space(parser);
	if (*parser->next == '\0')
		return fail(parser, "The closing parenthesis is missing.");

	name = is_quote(*parser->next) ? parse_quoted(parser) : parse_word(parser);
	if (name != NULL && name[0] == '\0')
		return fail(parser, "A table name or alias is expected.");
	return name;
}

static BhjHint *
parse_name(Parser *parser, const Keyword *keyword)
{
	BhjHint *hint = palloc0(sizeof(BhjHint));

	hint->kind = keyword->kind;
	hint->from_setting = parser->from_setting;
	hint->name = parse_identifier(parser);
	if (hint->name != NULL && accept_char(parser, '.'))
	{
		hint->schema = hint->name;
		hint->name = parse_identifier(parser);
	}
	if (hint->name == NULL)
		return NULL;
	if (accept_char(parser, '.'))
		return fail(parser, "A name has at most two parts: schema and table.");

	hint->label =
		psprintf("%s(%s)", keyword->word, quote_qualified_identifier(hint->schema, hint->name));
	return hint;
}

static bool
pg_hint_plan_is_loaded(void)
{
	const char *setting = "pg_hint_plan.enable_hint";

	return GetConfigOption(setting, true, false) != NULL &&
		   (GetConfigOptionFlags(setting, true) & GUC_CUSTOM_PLACEHOLDER) == 0;
}

/* Parses what follows one of our keywords, and returns a BhjHint for each name. */
static List *
parse_names(Parser *parser, const Keyword *keyword)
{
	List *hints = NIL;
	bool has_comma = false;

	if (!accept_char(parser, '('))
		return fail(parser, "A list of table names or aliases in parentheses is expected.");

	for (;;)
	{
		BhjHint *hint = parse_name(parser, keyword);

		if (hint == NULL)
			return NIL;
		hints = lappend(hints, hint);
		if (accept_char(parser, ')'))
			break;
		has_comma |= accept_char(parser, ',');
	}

	if (strcmp(keyword->word, "MERGEJOIN") == 0 && list_length(hints) > 1 && !has_comma &&
		!parser->from_setting && pg_hint_plan_is_loaded())
		return NIL;
	return hints;
}

/* Skips a list in parentheses, if there is one, whatever it holds. */
static void
skip_arguments(Parser *parser)
{
	int depth = accept_char(parser, '(') ? 1 : 0;
	bool quoted = false;

	for (; depth > 0 && *parser->next != '\0'; parser->next++)
	{
		if (*parser->next == '"')
			quoted = !quoted;
		else if (!quoted)
			depth += (*parser->next == '(') - (*parser->next == ')');
	}
}

/* Consumes at least one character.  Sets parser->problem if that was not a hint. */
static List *
parse_hint(Parser *parser)
{
	const char *word = parse_word(parser);
	const char *arguments = parser->next;

	for (int i = 0; i < lengthof(keywords); i++)
	{
		List *hints;

		if (pg_strcasecmp(word, keywords[i].word) != 0)
			continue;
		hints = parse_names(parser, &keywords[i]);
		if (parser->problem != NULL)
		{
			parser->next = arguments;
			skip_arguments(parser);
		}
		return hints;
	}

	if (word[0] == '\0' && *parser->next != '(')
	{
		while (*parser->next != '\0' && !is_word_char(*parser->next))
			parser->next++;
		return fail(parser, "The name of a hint is expected.");
	}

	skip_arguments(parser);
	for (int i = 0; i < lengthof(pg_hint_plan_keywords); i++)
		if (pg_strcasecmp(word, pg_hint_plan_keywords[i]) == 0)
			return NIL;
	return fail(
		parser,
		"The hints are BROADCAST, MERGE, SHUFFLE_HASH, SHUFFLE_REPLICATE_NL and NO_BROADCAST.");
}

static void
add_malformed(BhjHintSet *set, const Parser *parser, const char *start)
{
	BhjMalformedHint *malformed = palloc(sizeof(BhjMalformedHint));
	int length = parser->next - start;

	while (length > 0 && scanner_isspace(start[length - 1]))
		length--;

	malformed->from_setting = parser->from_setting;
	malformed->text = pnstrdup(start, pg_mbcliplen(start, length, MAX_QUOTED_TEXT));
	malformed->reason = parser->problem;
	set->malformed = lappend(set->malformed, malformed);
}

/* A repeated hint must not count twice, nor warn twice. */
static void
add_hint(BhjHintSet *set, BhjHint *hint)
{
	ListCell *cell;

	foreach(cell, set->hints)
		if (strcmp(((BhjHint *) lfirst(cell))->label, hint->label) == 0)
			return;
	set->hints = lappend(set->hints, hint);
}

void
bhj_parse_hints(BhjHintSet *set, const char *text, bool from_setting)
{
	Parser parser = {text, from_setting, NULL};

	for (skip_space(&parser); *parser.next != '\0'; skip_space(&parser))
	{
		const char *start = parser.next;
		List *hints;
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		if (accept_char(&parser, ',') || accept_char(&parser, ';'))
			continue;

		parser.problem = NULL;
		hints = parse_hint(&parser);
		if (parser.problem != NULL)
			add_malformed(set, &parser, start);
		foreach(cell, hints)
			add_hint(set, lfirst(cell));
	}
}
