"""Runs a case with bhj off and on, and decides whether they differ."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Callable, Iterator, Sequence

from bhjtest import Connection, ConnectionLost, Node, SqlError, walk
from bhjtest.connection import Row
from bhjtest.plans import difference

from .cases import PARALLEL, Case, set_local
from .template import render

CANCELED = "57014"
STOCK_TIMEOUT = "3s"
BHJ_TIMEOUT = "60s"
EXPLAINS = ("ANALYZE, VERBOSE, TIMING OFF, FORMAT JSON", "ANALYZE, VERBOSE, TIMING OFF")

# The reference plan is the one least likely to be slow.
REFERENCE = "".join(
    set_local({"jit": "off", "max_parallel_workers_per_gather": 0, "enable_nestloop": "off"})
)


@dataclass
class Answer:
    rows: list[Row] = field(default_factory=list)
    error: SqlError | None = None
    plan: Node | None = None
    explain_failure: str = ""  # The rows came, but no plan.

    @property
    def sqlstate(self) -> str:
        if self.error and self.error.message.startswith("cannot convert"):
            return "22000"  # Core files a cast of NaN under "not supported".
        return self.error.sqlstate if self.error else ""


@dataclass
class Verdict:
    kind: str
    detail: str = ""
    plan: Node | None = None

    @property
    def failed(self) -> bool:
        return self.kind.startswith("FAILED")


def opening(case: Case, bhj: bool, settings: str) -> str:
    """Return the statements that lead up to the query."""
    enable = f"SET LOCAL bhj.enable = {'on' if bhj else 'off'};\n"
    return render(f"BEGIN;\n{enable}{settings}{case.prelude}", bhj)


def _other_stock_plans(case: Case) -> Iterator[str]:
    """Yield settings that lead stock PostgreSQL to other methods and orders of joining."""
    yield case.settings
    methods = ("enable_hashjoin", "enable_mergejoin", "enable_nestloop")
    scans = {"enable_indexscan": "off", "enable_bitmapscan": "off"}
    variants: list[dict[str, object]] = [{}, {"join_collapse_limit": 1}, {"enable_hashagg": "off"}]
    variants += [{"enable_sort": "off", "enable_incremental_sort": "off"}]
    variants += [{**PARALLEL, "max_parallel_workers_per_gather": 2}]
    variants += [
        {"geqo_threshold": 2, "geqo_pool_size": 2, "geqo_generations": 1, "geqo_seed": seed / 8}
        for seed in range(8)
    ]
    for variant in variants:
        for method in methods:
            only = {name: "on" if name == method else "off" for name in methods}
            yield case.settings + "".join(set_local({"jit": "off", **scans, **only, **variant}))


class Oracle:
    """Keeps a connection with a schema loaded, through crashes too."""

    def __init__(self, connect: Callable[[], Connection], prepare: Callable[[Connection], None]):
        self._connect = connect
        self._prepare = prepare
        self._conn: Connection | None = None
        self._setup: Sequence[str] = ()

    def close(self) -> None:
        if self._conn:
            self._conn.close()
        self._conn = None

    def load(self, setup: Sequence[str]) -> None:
        """Have later cases run in this schema."""
        self.close()
        self._setup = setup

    def connection(self) -> Connection:
        if self._conn is None:
            conn = self._connect()
            try:
                conn.execute("SET client_min_messages = error; SET bhj.enable = off")
                for statement in filter(None, map(render, self._setup)):
                    conn.execute(statement)
                self._prepare(conn)
            except SqlError:
                conn.close()
                raise
            conn.timeout = 90
            self._conn = conn
        return self._conn

    def _run(self, case: Case, bhj: bool, settings: str, explain: bool = False) -> Answer:
        conn, answer = self.connection(), Answer()
        timeout = set_local({"statement_timeout": BHJ_TIMEOUT if bhj else STOCK_TIMEOUT})[0]
        query = render(case.query, bhj)
        try:
            conn.execute(opening(case, bhj, timeout + settings))
            answer.rows = conn.rows(query)
            for fetch in case.fetches:
                answer.rows += conn.rows(fetch)
            if explain:
                _explain(conn, query, answer)
        except ConnectionLost:
            raise
        except SqlError as error:
            answer.error = error
        conn.execute("ROLLBACK")
        return answer

    def _spared_errors(self, case: Case) -> Iterator[str]:
        """Yield the SQLSTATEs of the scans that stock never starts, for lack of rows to join."""
        plan = self._run(case, False, REFERENCE, explain=True).plan
        for node in walk(plan) if plan else ():
            if not node["Actual Loops"] and "Relation Name" in node and "Filter" in node:
                table = f'"{node["Schema"]}"."{node["Relation Name"]}" "{node["Alias"]}"'
                query = f"SELECT count(*) FROM {table} WHERE {node['Filter']}"
                yield self._run(replace(case, query=query, fetches=()), False, REFERENCE).sqlstate

    def judge(self, case: Case, thorough: bool = True) -> Verdict:
        """Unless thorough, take any difference from one stock plan for a failure."""
        self.connection()
        try:
            return self._compare(case, thorough)
        except (ConnectionLost, TimeoutError) as error:
            self.close()
            kind = "hang" if isinstance(error, TimeoutError) else "crash"
            return Verdict(f"FAILED: {kind}", str(error))

    def _compare(self, case: Case, thorough: bool) -> Verdict:
        stock = self._run(case, False, REFERENCE)
        if stock.sqlstate == CANCELED:
            return Verdict("too slow for stock")
        if stock.sqlstate[:2] in ("42", "0A"):
            return Verdict("refused by stock", str(stock.error))
        ours = self._run(case, True, case.settings, explain=True)
        verdict = _difference(case, stock, ours)
        if verdict.failed and thorough:
            for settings in _other_stock_plans(case):
                other = self._run(case, False, settings)
                if other.sqlstate == ours.sqlstate == CANCELED and settings == case.settings:
                    return Verdict("too slow for stock")
                if other.sqlstate != CANCELED and _agree(case, other, ours):
                    return Verdict("stock plans disagree", verdict.detail, ours.plan)
            if ours.sqlstate.startswith("22") and ours.sqlstate in self._spared_errors(case):
                return Verdict("stock's join order spares a failing row", verdict.detail)
        if ours.explain_failure and not verdict.failed:
            # Citus cannot explain all that it runs.
            if self._run(case, False, case.settings, explain=True).plan:
                return Verdict("FAILED: EXPLAIN", ours.explain_failure)
            return Verdict("no plan from stock either", ours.explain_failure)
        return verdict


def _explain(conn: Connection, query: str, answer: Answer) -> None:
    try:
        plans = [conn.rows(f"EXPLAIN ({options}) {query}") for options in EXPLAINS]
        answer.plan = json.loads(plans[0][0][0] or "")[0]["Plan"]
    except ConnectionLost:
        raise
    except (SqlError, json.JSONDecodeError) as error:
        # This is another run, whose workers may get as far as a row with bad data.
        if isinstance(error, SqlError) and error.sqlstate.startswith("22"):
            raise
        answer.explain_failure = str(error)


def _agree(case: Case, stock: Answer, ours: Answer) -> bool:
    if stock.error or ours.error:
        return stock.sqlstate == ours.sqlstate
    return not difference(stock.rows, ours.rows, case.ordered)


def _difference(case: Case, stock: Answer, ours: Answer) -> Verdict:
    if stock.error and ours.error:
        # Of several rows with bad data, either may be met first.
        if stock.sqlstate == ours.sqlstate or stock.sqlstate[:2] == ours.sqlstate[:2] == "22":
            return Verdict("same error", str(stock.error))
    if ours.error:
        return Verdict(f"FAILED: error {ours.sqlstate}", f"only bhj raises {ours.error}")
    if stock.error:
        if case.reaches_errors:
            return Verdict("FAILED: missing error", f"only stock raises {stock.error}", ours.plan)
        return Verdict("failing row not reached", str(stock.error), ours.plan)
    if problem := difference(stock.rows, ours.rows, case.ordered):
        return Verdict("FAILED: wrong rows", problem, ours.plan)
    return Verdict("same rows", plan=ours.plan)
