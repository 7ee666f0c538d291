"""Runs a differential case: its queries must return stock's rows in every mode.

Plans come from auto_explain, which also sees the statements inside functions.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Iterator, NamedTuple

from .connection import Connection, ConnectionLost, Row, SqlError
from .installation import HarnessError
from .outcome import Outcome, judge
from .plans import JOIN, MODES, difference, explain, find_nodes
from .server import Server, shared_server

DATABASE = "differential"
REPORT_PLANS = {
    "auto_explain.log_min_duration": "0",
    "auto_explain.log_nested_statements": "on",
    "auto_explain.log_format": "json",
    "auto_explain.log_level": "notice",
}


class Query(NamedTuple):
    line: int
    marker: str
    sql: str


def parse(path: Path) -> tuple[str, list[Query]]:
    text = path.read_text(encoding="utf-8")
    setup, *parts = re.split(r"^-- query\b(.*)\n", text, flags=re.M)
    line = setup.count("\n") + 1
    queries = []
    for header, sql in zip(parts[::2], parts[1::2]):
        marker = re.fullmatch(r"(?:: (declined|optional)\b.*)?", header.rstrip())
        if not marker:
            raise HarnessError(f'line {line}: expected "-- query[: declined|optional (why)]"')
        queries.append(Query(line + 1, marker[1] or "", sql))
        line += sql.count("\n") + 1
    if not queries:
        raise HarnessError('there is no "-- query" section')
    return setup, queries


def _connect(server: Server, setup: str, settings: dict[str, str]) -> Connection:
    conn = server.connect(DATABASE, settings={"statement_timeout": "120s", **settings})
    conn.execute("\n".join(re.findall(r"^SET [^\n]*;$", setup, flags=re.M)))
    return conn


def _check(conn: Connection, mode: str, query: Query, stock: list[Row]) -> str:
    """Return what is wrong with one query, if anything."""
    result = conn.execute(query.sql)
    plans = [
        json.loads(notice.message.partition("plan:")[2])["Plan"]
        for notice in result.notices
        if notice.message.startswith("duration:")
    ]
    used = any(find_nodes(plan) for plan in plans)
    if problem := difference(stock, result.rows):
        return problem
    if used and query.marker == "declined":
        return f"planned a {JOIN}, which must decline it"
    if not used and not query.marker and "bhj.force" in MODES[mode]:
        return f"planned no {JOIN}"
    if mode == "parallel":
        explain(conn, query.sql, "ANALYZE, VERBOSE")
    return ""


def run(path: Path) -> Iterator[Outcome]:
    setup, queries = parse(path)
    server = shared_server()
    server.psql(f"SET bhj.enable = off;\n{setup}", server.create_database(DATABASE))
    with _connect(server, setup, {"bhj.enable": "off"}) as conn:
        stock = [conn.rows(query.sql) for query in queries]
    for mode, settings in MODES.items():
        problems = []
        server.wait_until_ready()
        with _connect(server, setup, settings) as conn:
            conn.execute("LOAD 'auto_explain'")
            conn.set(REPORT_PLANS)
            for query, rows in zip(queries, stock):
                try:
                    if problem := _check(conn, mode, query, rows):
                        problems.append(f"line {query.line}: {problem}")
                except SqlError as error:
                    problems.append(f"line {query.line}: {error}")
                    if isinstance(error, ConnectionLost):
                        break
        yield judge(mode, problems)
