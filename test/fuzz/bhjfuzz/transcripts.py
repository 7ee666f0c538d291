"""Compares two outputs of pg_regress, apart from plans and unspecified row order."""

from __future__ import annotations

import difflib
import re

RESULT = re.compile(r"^( .*)\n---*(?:\+-+)*\n((?:(?!\(\d+ rows?\)$) .*\n)*)\(\d+ rows?\)$", re.M)
DIRECTION = re.compile(r"\s+(asc|desc|nulls\s+\w+|using\s+\S+)\b")
PLAN_READER = re.compile(r"\b(explain_\w+|hash_join_batches)\s*\[")  # The suite's own functions.


def _last_statement(text: str) -> str:
    """Return the statement that ends the text, without comments or anything in parentheses."""
    text = re.sub(r"--.*", "", text[-8000:]).lower().rstrip().rstrip(";")
    text = re.sub(r"\(\s*\$\$[^$]*\$\$\s*\)", "()", text)
    text = re.sub(r"'[^'\n]*'", "''", text).rpartition(";\n")[2]
    while (flat := re.sub(r"\([^()]*\)", "[]", text)) != text:
        text = flat
    return text


def _sort_columns(statement: str, names: list[str]) -> list[int] | None:
    """Return the columns that the rows are ordered by, or None if they are not all shown."""
    clause = re.search(r"\border\s+by\s(.*?)(\blimit\b|\boffset\b|\bfor\b|$)", statement, re.S)
    columns = []
    for item in clause[1].split(",") if clause else ():
        key = DIRECTION.sub("", item).strip().rpartition(".")[2]
        if key.isdigit():
            columns.append(int(key) - 1)
        elif key in names:
            columns += [i for i, name in enumerate(names) if name == key]
        else:
            return None
    return columns


def _normalize(result: re.Match[str]) -> str:
    names = [name.strip().lower() for name in result[1].split("|")]
    statement = _last_statement(result.string[max(0, result.start() - 8000) : result.start()])
    if names == ["query plan"] or PLAN_READER.search(statement):
        return "(a plan)"
    rows = result[2].splitlines()
    columns = _sort_columns(statement, names)
    if columns is not None:
        # Sort each run of rows that ORDER BY leaves tied.
        runs: list[tuple[list[list[str]], list[str]]] = []
        for row in rows:
            key = [row.split("|")[i : i + 1] for i in columns]
            if not runs or runs[-1][0] != key:
                runs.append((key, []))
            runs[-1][1].append(row)
        rows = [row for _, run in runs for row in sorted(run)]
    return "\n".join([result[1], *rows, "(end of rows)"])


def differences(stock: str, ours: str) -> list[str]:
    """Return the lines of a diff; none if the outputs agree."""
    if stock == ours:
        return []
    before, after = (RESULT.sub(_normalize, text).splitlines() for text in (stock, ours))
    return list(difflib.unified_diff(before, after, "off", "forced", n=8, lineterm=""))
