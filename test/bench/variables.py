"""Broadcast variables against stock's best plans on a table with a primary key."""

from __future__ import annotations

import re
import statistics
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from bhjtest import Connection, Server, explain, find_nodes
from bhjtest.installation import run_program
from bhjtest.plans import difference
from workload import SHORT_RUNS_FACTOR, Timing

NAMES = ("value", "join", "pgbench", "memory")
CLIENTS = 8
CONNECTIONS = 50
BASKET_ROWS = 10000

SCHEMA = """
    CREATE TABLE product AS
        SELECT i AS id, 'product ' || i AS name, i % 1000 AS price
        FROM generate_series(1, {products}) i;
    ALTER TABLE product ADD PRIMARY KEY (id);
    CREATE TABLE orders AS
        SELECT i AS id, 1 + abs(hashint4(i) % {products}) AS product_id
        FROM generate_series(1, {rows}) i;
    CREATE TABLE basket AS SELECT * FROM orders WHERE id <= {basket};
    SELECT bhj.broadcast('products', 'TABLE product', '{{id}}');
    VACUUM ANALYZE;
"""
VALUE = "SELECT sum(bhj.value('products', product_id, 'price', 0)) FROM orders"
SUBQUERY = "SELECT sum((SELECT price FROM product p WHERE p.id = product_id)) FROM orders"
JOIN = "SELECT sum(price), max(name) FROM basket JOIN {} p ON p.id = product_id"
JOINS = {"off": JOIN.format("product"), "on": JOIN.format("products")}


def load(server: Server, rows: int) -> str:
    """Make a database with so many orders, and a sixth as many products."""
    database = server.create_database("variables")
    server.psql(SCHEMA.format(rows=rows, products=rows // 6 + 1, basket=BASKET_ROWS), database)
    return database


def compare(conn: Connection, name: str, queries: dict[str, str], runs: int) -> Timing:
    """Time one query with bhj off and another with it on, in turn, after one run to warm up."""
    times: dict[str, list[float]] = {mode: [] for mode in queries}
    rows = {}
    for _ in range(runs + 1):
        for mode, query in queries.items():
            conn.set({"bhj.enable": mode, "jit": "off"})
            start = time.perf_counter()
            rows[mode] = conn.rows(query)
            times[mode].append(1000 * (time.perf_counter() - start))
    off, on = (statistics.median(times[mode][1:]) for mode in ("off", "on"))
    exchanges = find_nodes(explain(conn, queries["on"]), "BroadcastExchange")
    used = queries["on"] == VALUE or [e["Strategy"] for e in exchanges] == ["variable"]
    return Timing(f"variables/{name}", off, on, used, difference(rows["off"], rows["on"]))


def pgbench(server: Server, database: str, runs: int, seconds: int) -> Timing:
    """Compare the mean latencies of the prepared join."""
    latencies: dict[str, list[float]] = {mode: [] for mode in JOINS}
    command = [str(server.installation.program("pgbench")), "-nf-", "-Mprepared", f"-c{CLIENTS}"]
    for _ in range(runs):
        for mode, query in JOINS.items():
            env = {**server.env(database), "PGOPTIONS": f"-c bhj.enable={mode} -c jit=off"}
            output = run_program([*command, f"-T{seconds}"], env=env, input=query)
            latencies[mode].append(float(re.findall(r"latency average = ([\d.]+)", output)[0]))
    off, on = (statistics.median(values) for values in latencies.values())
    return Timing("variables/pgbench", off, on, True, "")


def mapped_bytes(pids: list[int]) -> int:
    """Return the dynamic shared memory that these processes have touched, counting pages once."""
    maps = "".join(Path(f"/proc/{pid}/smaps").read_text() for pid in pids)
    shares = re.findall(r"/PostgreSQL\.\d+.*?^Pss: +(\d+) kB", maps, flags=re.M | re.S)
    return 1024 * sum(map(int, shares))


def memory(server: Server, database: str) -> str:
    """Have many connections ask for an unloaded variable at once."""
    with ExitStack() as stack:
        conns = [stack.enter_context(server.connect(database)) for _ in range(CONNECTIONS)]
        conns[0].execute("SELECT bhj.unpersist('products'), bhj.stats_reset()")
        for conn in conns:
            conn.send(JOINS["on"])
        for conn in conns:
            conn.wait()
        size = int(conns[0].value("SELECT memory_bytes FROM bhj.variables"))
        builds = conns[0].value("SELECT sum(broadcasts) FROM bhj.stats")
        report = f"{CONNECTIONS} connections: {builds} build of {size / 2**20:.1f} MB"
        with suppress(OSError):  # Not Linux, or not allowed to look.
            report += f", {mapped_bytes([c.pid for c in conns]) / 2**20:.1f} MB mapped in all"
    return report


def run(server: Server, names: list[str], rows: int, runs: int, seconds: int) -> bool:
    """Print the chosen measurements, and return whether all rows agreed."""
    database = load(server, rows)
    timings = []
    with server.connect(database) as conn:
        if "value" in names:
            timings.append(compare(conn, "value", {"off": SUBQUERY, "on": VALUE}, runs))
        if "join" in names:
            timings.append(compare(conn, "join", JOINS, SHORT_RUNS_FACTOR * runs))
    if "pgbench" in names:
        timings.append(pgbench(server, database, runs, seconds))
    for timing in timings:
        print(timing, flush=True)
    if "memory" in names:
        print(memory(server, database), flush=True)
    return not any(timing.problem for timing in timings)
