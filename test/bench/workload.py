"""Loads a schema, and times its queries with bhj off and on in turn."""

from __future__ import annotations

import re
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, ContextManager, Mapping

from bhjtest import JOIN, Connection, HarnessError
from bhjtest.plans import difference

HERE = Path(__file__).resolve().parent
HEADING = f"{'query':32}{'off ms':>10}{'on ms':>10}{'speed-up':>10}"
MIN_ROWS = 3000

# The data is thrown away, so its loading need not be logged.
FAST_LOAD = {"wal_level": "minimal", "max_wal_senders": "0"}

# A few runs of a query this short do not outweigh the noise.
SHORT_MS = 20
SHORT_RUNS_FACTOR = 50

# Applies settings for the length of a with block.
Switch = Callable[[Connection, Mapping[str, object]], ContextManager[None]]


@dataclass
class Query:
    name: str
    schema: str
    setup: list[str]
    sql: str
    stock_sql: str  # what runs with bhj off


@dataclass
class Timing:
    name: str
    off: float
    on: float
    used: bool
    problem: str

    @property
    def speedup(self) -> float:
        return self.off / self.on

    def __str__(self) -> str:
        line = f"{self.name:32}{self.off:10.1f}{self.on:10.1f}{self.speedup:9.2f}x"
        line += "" if self.used else "  (bhj not chosen)"
        return f"{line}  ROWS DIFFER: {self.problem}" if self.problem else line


def read_queries(path: Path) -> list[Query]:
    """Return each "-- group/name" section, whose last statement is the query.

    A line "-- against: SQL" gives stock another form of a query that it cannot finish.
    """
    if not path.is_file():
        raise HarnessError(f"there is no file {path}")
    parts = re.split(r"^-- (\S+/\S+)\s*\n", path.read_text(encoding="utf-8"), flags=re.M)[1:]
    if not parts:
        raise HarnessError(f'{path} has no "-- group/name" section')
    queries = []
    for name, body in zip(parts[::2], parts[1::2]):
        against = re.search(r"^-- against: (.*)\n", body, flags=re.M)
        body = body.replace(against[0], "") if against else body
        *setup, sql = [s.strip() for s in re.split(r";\s*$", body, flags=re.M) if s.strip()]
        schema = path.stem.removesuffix("_queries")
        queries.append(Query(name, schema, setup, sql, against[1] if against else sql))
    return queries


def load(schema: Path, rows: int, env: Mapping[str, str]) -> None:
    """Run a schema's script, naming each table as its turn comes."""
    if rows < MIN_ROWS:
        raise HarnessError(f"the schemas need at least {MIN_ROWS} rows")
    print(f"Loading {schema.name} with {rows:,} rows:", end="", flush=True)
    start = time.monotonic()
    command = ["psql", "-Xqe", "-v", "ON_ERROR_STOP=1", "-v", f"rows={rows}", "-f", str(schema)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        for line in process.stdout:
            if step := re.match(r"CREATE TABLE (\w+) (?!PARTITION OF)|(VACUUM)", line):
                print(f" {step[1] or 'statistics'}", end="", flush=True)
    print(f" ({time.monotonic() - start:.0f} s)")
    if process.returncode:
        raise HarnessError(f"could not load {schema}")


def _alternate(conn: Connection, query: Query, runs: int, prepared: bool, switch: Switch) -> Timing:
    times: dict[str, list[float]] = {"off": [], "on": []}
    rows, used = {}, {}
    for run in range(runs + 1):
        for mode, sql in (("off", query.stock_sql), ("on", query.sql)):
            sql = f"EXECUTE timed_{mode}" if prepared else sql
            with switch(conn, {"bhj.enable": mode}):
                if prepared or run == 0:  # Changing bhj.enable discards a prepared plan.
                    used[mode] = JOIN in str(conn.rows(f"EXPLAIN {sql}"))
                start = time.perf_counter()
                conn.send(sql)
                conn.ready(None)
                times[mode].append(1000 * (time.perf_counter() - start))
                rows[mode] = conn.wait().rows
    if used["off"]:
        raise HarnessError(f"bhj.enable = off did not reach all of {query.name}")
    off, on = (statistics.median(values[1:]) for values in times.values())
    return Timing(query.name, off, on, used["on"], difference(rows["off"], rows["on"]))


def measure(
    conn: Connection,
    query: Query,
    runs: int,
    prepared: bool = False,
    switch: Switch = Connection.settings,
) -> Timing:
    """Return the medians of so many runs, after one to warm up."""
    for statement in query.setup:
        conn.execute(statement)
    if prepared:
        conn.execute(f"PREPARE timed_off AS {query.stock_sql}; PREPARE timed_on AS {query.sql}")
    timing = _alternate(conn, query, runs, prepared, switch)
    if max(timing.off, timing.on) < SHORT_MS:
        return _alternate(conn, query, SHORT_RUNS_FACTOR * runs, prepared, switch)
    return timing
