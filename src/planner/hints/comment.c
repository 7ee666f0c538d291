/*
 * comment.c
 *	  Finds the hint comments in a statement's text.
 *
 * Core's scanner does not return comments, but whatever lies between two of its tokens is white
 * space or a comment.  So a string or a quoted name is never taken for a hint.
 */
#include "postgres.h"

#include "common/keywords.h"
#include "parser/scanner.h"
#include "parser/scansup.h"
#include "utils/guc.h"

#include "planner/hints/hint.h"

/* Returns the end of the comment that starts at "text", or "text" if none does. */
const char *
bhj_skip_comment(const char *text)
{
	int depth = 0;

	if (strncmp(text, "--", 2) == 0)
		return text + strcspn(text, "\r\n");

	do
	{
		if (strncmp(text, "/*", 2) == 0)
		{
			depth++;
			text += 2;
		}
		else if (depth > 0 && strncmp(text, "*/", 2) == 0)
		{
			depth--;
			text += 2;
		}
		else if (depth > 0)
			text++;
	} while (depth > 0 && *text != '\0');

	return text;
}

/* Appends the contents of the hint comments that lie between two tokens. */
static List *
append_comments(List *comments, const char *gap, const char *gap_end)
{
	while (gap < gap_end)
	{
		const char *end = bhj_skip_comment(gap);

		if (strncmp(gap, BHJ_HINT_OPENER, strlen(BHJ_HINT_OPENER)) == 0)
		{
			const char *body = gap + strlen(BHJ_HINT_OPENER);

			comments = lappend(comments, pnstrdup(body, end - strlen("*/") - body));
		}
		gap = Max(end, gap + 1);
	}
	return comments;
}

/* Returns the hint comments of the last statement of "text", which starts at "location". */
static List *
scan_comments(const char *text, int location)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	const char *gap = text;
	List *comments = NIL;
	core_YYSTYPE value;
	YYLTYPE start;
	int token;

	extra.escape_string_warning = false;
	while ((token = core_yylex(&value, &start, scanner)) != 0)
	{
		comments = append_comments(comments, gap, text + start);
		if (token == ';' && start < location)
			comments = NIL;

		/* The scanner ends the current token with a zero byte in its own copy of the text. */
		gap = text + start + strlen(extra.scanbuf + start);
	}
	scanner_finish(scanner);

	return append_comments(comments, gap, gap + strlen(gap));
}

/*
 * The text has been scanned before, so its notices are not repeated.  It can fail this time only if
 * the rules for strings were changed after it was prepared; the statement then has no hints.
 */
static List *
scan_comments_quietly(const char *text, int location)
{
	MemoryContext context = CurrentMemoryContext;
	int saved_min_messages = client_min_messages;
	List *volatile comments = NIL;

	client_min_messages = Max(client_min_messages, WARNING);
	PG_TRY();
	{
		comments = scan_comments(text, location);
	}
	PG_CATCH();
	{
		int category = ERRCODE_TO_CATEGORY(geterrcode());

		client_min_messages = saved_min_messages;
		if (category != ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION &&
			category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	client_min_messages = saved_min_messages;

	return comments;
}

/*
 * From PostgreSQL 18 on, a statement's location is that of its first token, which comments may
 * precede.  Only a scan from the start of the string can tell, so rule that out where possible.
 */
static bool
may_follow_comment(const char *text, int location)
{
	int i = location;

	while (i > 0 && scanner_isspace(text[i - 1]))
		i--;
	if (i == 0 || text[i - 1] != ';')
		return i > 0;

	/* The semicolon may itself be the end of a comment, if a line ends after it. */
	if (strcspn(text + i, "\r\n") >= location - i)
		return false;
	for (; i > 1 && text[i - 1] != '\n'; i--)
		if (text[i - 1] == '-' && text[i - 2] == '-')
			return true;
	return false;
}

static bool
has_hint_opener(const char *text, const char *end)
{
	while ((text = memchr(text, '/', end - text)) != NULL)
		if (strncmp(text++, BHJ_HINT_OPENER, strlen(BHJ_HINT_OPENER)) == 0)
			return true;
	return false;
}

/* Returns the contents of the statement's hint comments, as C strings. */
List *
bhj_find_hint_comments(const Query *query, const char *query_string, const BhjUtilityCall *utility)
{
	bool in_utility = query_string == utility->query_string;
	int location = in_utility ? utility->location : query->stmt_location;
	int length = in_utility ? utility->length : query->stmt_len;
	const char *start;
	const char *end;

	/* A query that comes from the catalogs has no text. */
	if (query_string == NULL || location < 0)
		return NIL;

	start = query_string + location;
	end = start + (length > 0 ? strnlen(start, length) : strlen(start));
	if (may_follow_comment(query_string, location))
		start = query_string;
	if (!has_hint_opener(start, end))
		return NIL;

	return scan_comments_quietly(pnstrdup(start, end - start), query_string + location - start);
}
