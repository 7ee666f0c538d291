"""Runs many cases, a new schema for each round of them, and sums up what they covered."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import Callable, Collection, Iterator

from bhjtest import Connection, Node, walk

from .cases import random_case
from .oracle import Oracle, Verdict
from .schema import FEATURES, Schema
from .shrink import Shrinker

ROUND = 250
KINDS = ("Join Type", "Null Aware", "Strategy", "Table Layout", "Collected By", "Partial Mode")
COUNTERS = (
    "Actual Rows",
    "Workers",
    "Early Flushes",
    "Disk Usage",
    "Grouping Set Count",
    "Rows Removed by Key Filter",
    "Rows Removed by Top-N Filter",
    "Partitions Pruned",
)
PROBES = {
    "icu": "SELECT FROM pg_collation WHERE collname = 'und-x-icu'",
    "variables": "SELECT FROM pg_proc WHERE proname = 'broadcast'"
    " AND pronamespace = to_regnamespace('bhj')",
}


@dataclass
class Options:
    seed: int = 1
    queries: int = 2000
    first: int = 0  # A case depends only on the seed, its number and the options below.
    workers: float = 0.04
    features: Collection[str] = FEATURES
    seconds: float = float("inf")
    max_failures: int = 5
    shrink_seconds: float = 30


@dataclass
class Summary:
    queries: int = 0
    through_bhj: int = 0
    seconds: float = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    coverage: Counter[str] = field(default_factory=Counter)
    failures: dict[int, str] = field(default_factory=dict)  # Scripts, by the case's number.

    @property
    def share(self) -> float:
        return self.through_bhj / max(1, self.queries)

    def count(self, verdict: Verdict) -> None:
        self.queries += 1
        self.verdicts[verdict.kind] += 1
        facts = set(_facts(verdict.plan)) if verdict.plan else set()
        self.coverage.update(facts)
        self.through_bhj += bool(facts)

    def headline(self) -> str:
        return (
            f"{self.queries} queries in {self.seconds:.0f} s, {self.share:.0%} through a bhj node,"
            f" {len(self.failures)} failed"
        )

    def __str__(self) -> str:
        counts = [*self.verdicts.most_common(), *sorted(self.coverage.items())]
        return "\n".join([*(f"{n:8}  {name}" for name, n in counts), self.headline()])


def _facts(plan: Node) -> Iterator[str]:
    """Yield what the bhj nodes of an executed plan did."""
    for node in walk(plan):
        name = node.get("Custom Plan Provider", "")
        if name.startswith(("Broadcast", "Batch")) and node.get("Actual Loops"):
            yield name
            for key in KINDS:
                if key in node:
                    yield f"{name}, {key}: {node[key]}"
            for key in COUNTERS:
                if node.get(key):
                    yield f"{name}, some {key}"
            if node["Parallel Aware"]:
                yield f"{name}, parallel"
                if node.get("Strategy") == "partitioned":
                    yield f"{name}, parallel and partitioned"
            elif node["Actual Loops"] > 1:
                yield f"{name}, several loops"


def fuzz(
    connect: Callable[[], Connection],
    options: Options,
    prepare: Callable[[Connection], None] = lambda conn: None,
    faults: Callable[[], list[str]] = list,
    report: Callable[[Summary, str], None] = lambda summary, script: None,
) -> Summary:
    """Fuzz the database that connect() reaches, as a superuser, replacing its schema "fuzz".

    connect() must wait out a crash.  prepare() is called when the tables have been loaded,
    faults() for what the server has logged, and report() after each round or failure.
    """
    with connect() as conn:
        features = {f for f in options.features if f not in PROBES or conn.rows(PROBES[f])}
    summary, oracle, start = Summary(), Oracle(connect, prepare), time.monotonic()
    try:
        for number in range(options.first, options.first + options.queries):
            if number % ROUND == 0 or number == options.first:
                schema = Schema(Random(f"{options.seed} schema {number // ROUND}"), features)
                oracle.load(schema.statements())
                report(summary, "")
            case = random_case(Random(f"{options.seed} case {number}"), schema, options.workers)
            verdict = oracle.judge(case)
            logged = "\n".join(faults())
            if logged and not verdict.failed:
                verdict = Verdict("FAILED: server log")
            summary.count(verdict)
            if verdict.failed:
                seconds = 0 if verdict.kind.endswith(("log", "hang")) else options.shrink_seconds
                script = Shrinker(oracle, schema, case, verdict).shrink(seconds)
                header = [
                    f"test/fuzz/run --seed {options.seed} --workers {options.workers}"
                    f" --first {number} --queries 1"
                ]
                header += logged.splitlines()
                summary.failures[number] = "".join(f"-- {line}\n" for line in header) + script
                report(summary, summary.failures[number])
                faults()
                oracle.load(schema.statements())
            summary.seconds = time.monotonic() - start
            if summary.seconds > options.seconds or len(summary.failures) >= options.max_failures:
                break
    finally:
        oracle.close()
    return summary
