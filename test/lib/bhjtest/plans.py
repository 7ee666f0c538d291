"""Reads JSON plans, and compares a query's rows with stock PostgreSQL's."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any, Iterator

from .connection import Connection, Row

Node = dict[str, Any]

JOIN = "BroadcastHashJoin"

_PARALLEL = {
    "bhj.force": "on",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
    "min_parallel_table_scan_size": "0",
    "max_parallel_workers_per_gather": "3",
}
MODES: dict[str, dict[str, str]] = {
    "default": {},
    "serial": {"bhj.force": "on", "max_parallel_workers_per_gather": "0"},
    "parallel": _PARALLEL,
    "no leader": {**_PARALLEL, "parallel_leader_participation": "off"},
    "little memory": {**_PARALLEL, "work_mem": "64kB", "bhj.broadcast_threshold": "64kB"},
}


def explain(conn: Connection, query: str, options: str = "ANALYZE") -> Node:
    """Return the top node of the query's plan; with options="" it is not run."""
    options = ", ".join(filter(None, (options, "FORMAT JSON")))
    plan: Node = json.loads(conn.value(f"EXPLAIN ({options}) {query}"))[0]["Plan"]
    return plan


def _nodes_within(value: object) -> Iterator[Node]:
    if isinstance(value, dict) and "Node Type" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _nodes_within(item)


def walk(plan: Node) -> Iterator[Node]:
    """Yield a node and all below it, parents first, and the plans that Citus shows of shards."""
    yield plan
    for child in _nodes_within(list(plan.values())):
        yield from walk(child)


def find_nodes(plan: Node, name: str = JOIN) -> list[Node]:
    """Return the nodes of one kind: "Hash Join", "BroadcastExchange" and so on."""
    return [n for n in walk(plan) if name in (n["Node Type"], n.get("Custom Plan Provider"))]


def ran(plan: Node, name: str = JOIN) -> bool:
    """Was such a node executed, according to EXPLAIN ANALYZE?"""
    return any(node["Actual Loops"] > 0 for node in find_nodes(plan, name))


def rows_of(conn: Connection, query: str, enable: bool) -> list[Row]:
    """Return the query's rows with bhj on or off."""
    with conn.settings({"bhj.enable": "on" if enable else "off"}):
        return conn.rows(query)


def difference(stock: list[Row], got: list[Row], ordered: bool = False) -> str:
    """Describe how two results differ; empty if they do not."""
    missing, extra = Counter(stock) - Counter(got), Counter(got) - Counter(stock)
    if missing or extra:
        lines = [f"stock returns {len(stock)} rows and bhj {len(got)}"]
        lines += [f"  only stock: {row!r:.200}" for row in list(missing)[:5]]
        lines += [f"  only bhj:   {row!r:.200}" for row in list(extra)[:5]]
        return "\n".join(lines)
    return "the rows come in another order" if ordered and stock != got else ""


def same_as_stock(conn: Connection, query: str, node: str = JOIN, ordered: bool = False) -> Node:
    """Assert that the rows are stock's and that the node runs; return the executed plan."""
    problem = difference(rows_of(conn, query, False), rows_of(conn, query, True), ordered)
    with conn.settings({"bhj.enable": "on"}):
        plan = explain(conn, query)
        if not problem and not ran(plan, node):
            problem = f"no {node} ran"
        if problem:
            shown = "\n".join(str(line) for line, in conn.rows(f"EXPLAIN (COSTS OFF) {query}"))
            raise AssertionError(f"{problem}\n{query}\n{shown}")
    return plan
