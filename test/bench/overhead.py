"""What bhj costs where it gains nothing: simple statements, and planning."""

from __future__ import annotations

import json
import re
import statistics

from bhjtest import Server
from bhjtest.installation import run_program

JOINED_TABLES = 12
SEARCHES: dict[str, dict[str, object]] = {
    "default search": {},
    "full search": {"join_collapse_limit": JOINED_TABLES, "geqo": "off"},
}


def pgbench(server: Server, runs: int, seconds: int) -> str:
    """Compare pgbench -S between connections that load bhj and ones that do not."""
    database = server.create_database("pgbench")
    server.client("pgbench", "-iq", "-s10", database=database)
    rates: dict[str, list[float]] = {"": [], "bhj": []}
    for _ in range(runs):
        for library, values in rates.items():
            env = {**server.env(database), "PGOPTIONS": f"-c session_preload_libraries={library}"}
            command = [str(server.installation.program("pgbench")), "-Sn", f"-T{seconds}"]
            values.append(float(re.findall(r"tps = ([\d.]+)", run_program(command, env=env))[0]))
    without, loaded = (statistics.median(values) for values in rates.values())
    return f"pgbench -S: {without:.0f} tps without bhj, {loaded:.0f} with, {loaded / without:.3f}x"


def planning(server: Server, runs: int) -> str:
    """Compare the planning times of a star join, as core's default search and a full one do it."""
    dimensions = range(1, JOINED_TABLES)
    keys = ", ".join(f"g % {100 * i} AS k{i}" for i in dimensions)
    script = f"CREATE TABLE fact AS SELECT {keys} FROM generate_series(1, 500000) g;"
    for i in dimensions:
        script += f"""
            CREATE TABLE d{i} (k int PRIMARY KEY, v int);
            INSERT INTO d{i} SELECT g, g % 10 FROM generate_series(0, {100 * i}) g;"""
    server.psql(f"{script} ANALYZE;", server.create_database("planning"))
    joins = " ".join(f"JOIN d{i} ON d{i}.k = k{i} AND d{i}.v < 8" for i in dimensions)
    query = f"EXPLAIN (SUMMARY, FORMAT JSON) SELECT d1.v, count(*) FROM fact {joins} GROUP BY 1"

    lines = []
    for search, settings in SEARCHES.items():
        times: dict[str, list[float]] = {"off": [], "on": []}
        with server.connect("planning", settings=settings) as conn:
            for _ in range(5 * runs):
                for mode, values in times.items():
                    conn.set({"bhj.enable": mode})
                    values.append(json.loads(conn.value(query))[0]["Planning Time"])
        off, on = (statistics.median(values) for values in times.values())
        lines.append(
            f"planning {JOINED_TABLES} tables, {search}: "
            f"{off:.2f} ms off, {on:.2f} ms on, {on / off:.2f} times as long"
        )
    return "\n".join(lines)
