#!/usr/bin/env python3
"""Measure the peak memory of joins whose build side is near, or far beyond, the run-time limit.

The figure is the private resident memory of the leader and its workers plus all dynamic shared
memory, less that of the same query with a tiny build side.  It is sampled from /proc, so this needs
Linux.  It may be twice the limit, plus four blocks for each process.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "lib"))

from bhjtest import MODES, HarnessError, Node, Server, find_nodes, run_main
from forced import FREE_START

BLOCK_KB = 512
BLOCKS_PER_PROCESS = 4
WORKERS = 2
MIN_SAMPLES = 200  # A short query is repeated, lest its peak fall between two.
SETTINGS = {"dynamic_shared_memory_type": "mmap", "autovacuum": "off", "jit": "off"}

# The build side's columns, in terms of its row number, and about what a row takes in a table.
SHAPES = {
    "integers": ("n * 1000003 AS k, n * n AS a, -n * n AS b", 24),
    "text": ("n * 1000003 AS k, n AS a, repeat(md5(n::text), 8) AS b", 280),
    "one key": ("1000003::int8 AS k, n AS a, repeat(md5(n::text), 8) AS b", 280),
}
SETUP = """
    CREATE TABLE seed WITH (fillfactor = 10) AS SELECT generate_series(0::int8, 999) AS s;
    CREATE TABLE probe AS SELECT g::int8 * 1000003 AS k, md5(g::text) AS note
        FROM generate_series(1, 200000) g;
    VACUUM ANALYZE;

    -- Seems so dear that the planner shares both sides among workers.
    CREATE FUNCTION at_least(int8, int8) RETURNS boolean LANGUAGE internal AS 'int8ge'
        IMMUTABLE STRICT PARALLEL SAFE COST 100000;
"""
QUERY = """
    EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON)
    SELECT count(a), count(b), count(note) FILTER (WHERE at_least(k, 0))
    FROM probe LEFT JOIN (
        SELECT {columns}, generate_series(1, 1) -- Else the join would compute them.
        FROM (SELECT s + generate_series(0, {rows}, 1000) AS n FROM seed WHERE at_least(s, 0)) s
    ) build USING (k)
"""


class Measurement(NamedTuple):
    shape: str
    mode: str
    strategy: str
    build_kb: int
    peak_kb: int
    allowed_kb: int


def memory_kb(server: Server, leader: int) -> int:
    postmaster = (server.data / "postmaster.pid").read_text().split()[0]
    total = 0
    for pid in Path(f"/proc/{postmaster}/task/{postmaster}/children").read_text().split():
        with suppress(OSError):  # It has just ended.
            if (
                int(pid) == leader
                or b"parallel worker" in Path(f"/proc/{pid}/cmdline").read_bytes()
            ):
                status = Path(f"/proc/{pid}/status").read_text()
                total += sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status)))
    for segment in (server.data / "pg_dynshmem").iterdir():
        with suppress(OSError):
            total += segment.stat().st_size // 1024
    return total


def peak_of(server: Server, query: str, settings: dict[str, object]) -> tuple[int, Node]:
    peak = samples = 0
    while samples < MIN_SAMPLES:
        with server.connect(settings=settings) as conn:
            conn.send(query)
            while not conn.ready(0.001):
                peak = max(peak, memory_kb(server, conn.pid))
                samples += 1
            plan = json.loads(conn.wait().rows[0][0] or "")[0]["Plan"]
    return peak, find_nodes(plan, "BroadcastExchange")[0]


def measure(
    server: Server, limit_kb: int, times: float, shapes: Iterable[str]
) -> Iterator[Measurement]:
    for mode, processes in (("serial", 1), ("parallel", WORKERS + 1)):
        settings: dict[str, object] = {
            **MODES[mode],
            **FREE_START,
            "max_parallel_workers_per_gather": processes - 1,
            "work_mem": "64kB",
            "bhj.broadcast_threshold": limit_kb,
            "bhj.block_size": BLOCK_KB,
        }
        allowed = 2 * limit_kb + processes * BLOCKS_PER_PROCESS * BLOCK_KB
        for shape in shapes:
            columns, row_bytes = SHAPES[shape]
            tiny = QUERY.format(columns=columns, rows=0)
            idle, _ = peak_of(server, tiny, settings)
            query = QUERY.format(columns=columns, rows=int(limit_kb * 1024 * times / row_bytes))
            peak, node = peak_of(server, query, settings)
            if node["Parallel Aware"] != (processes > 1) or find_nodes(node, "Gather"):
                raise HarnessError(f"the planner did not choose a {mode} join")
            yield Measurement(
                shape, mode, node["Strategy"], node["Broadcast Size"], peak - idle, allowed
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=10240, help="in kB (default: %(default)s)")
    parser.add_argument(
        "--times",
        type=float,
        nargs="+",
        default=[0.5, 0.9, 100],
        help="sizes of the build side, in limits (default: %(default)s)",
    )
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    line = "{:10}{:10}{:13}{:>10}{:>10}{:>12}"
    exceeded = False
    with Server(settings=SETTINGS) as server:
        server.psql(SETUP)
        print(line.format("shape", "mode", "strategy", "build kB", "peak kB", "allowed kB"))
        for times in options.times:
            for result in measure(server, options.limit, times, options.shapes):
                over = result.peak_kb > result.allowed_kb
                exceeded |= over
                print(line.format(*result) + ("  exceeded" if over else ""), flush=True)
    return int(exceeded)


if __name__ == "__main__":
    run_main(main)
