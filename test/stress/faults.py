#!/usr/bin/env python3
"""Interrupt joins at random moments, and starve them: each must end cleanly or be right."""

from __future__ import annotations

import argparse
import os
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Mapping

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "lib"))

from bhjtest import MODES, Connection, ConnectionLost, Server, SqlError, explain, ran, run_main
from bhjtest.connection import Row
from leftovers import SETTINGS, Leftovers, has_variables, segments

SERVER_SETTINGS = {**SETTINGS, "autovacuum": "off", "jit": "off", "shared_buffers": "64MB"}
TABLES = """
    CREATE TABLE dim AS SELECT g AS k, g % 50 AS kind, md5(g::text) AS name
        FROM generate_series(1, {rows} / 3) g;
    CREATE TABLE fact AS SELECT g AS id, (g * 7919::int8 % ({rows} / 2))::int AS k
        FROM generate_series(1, {rows}) g;
    CREATE TABLE hot AS SELECT 1 AS k, md5(g::text) AS name FROM generate_series(1, {rows} / 2) g;
    VACUUM (FREEZE, ANALYZE);
    CHECKPOINT;
"""
TEMPORARY = "CREATE TEMP TABLE own AS SELECT * FROM dim WHERE k < 5000; ANALYZE own"
JOIN = "SELECT count(*), max(d.name), sum(f.id) FROM fact f LEFT JOIN {} d USING (k)"
QUERIES = {
    "join": JOIN.format("dim"),
    "one key": JOIN.format("hot"),
    "temporary table": JOIN.format("own"),
    "groups": "SELECT count(*), sum(n) FROM (SELECT d.name, count(*) AS n"
    " FROM fact f JOIN dim d USING (k) GROUP BY 1) s",
    "distinct in sets": "SELECT d.kind, count(DISTINCT f.id) FROM fact f JOIN dim d USING (k)"
    " GROUP BY ROLLUP (1) ORDER BY 1",
    "not in": "SELECT count(*) FROM fact WHERE k NOT IN (SELECT k FROM dim)",
    "rescans": f"SELECT * FROM generate_series(1, 2) n, LATERAL ({JOIN.format('dim')}"
    " WHERE coalesce(d.kind, 0) <> n) s ORDER BY n",
}
VARIABLE_QUERIES = {
    "variable join": JOIN.format("names"),
    "variable lookup": "SELECT max(bhj.value('names', k, 'name', '')) FROM fact",
}
SPILL = {"bhj.max_broadcast_size": "256kB"}
FORCED = {
    **{name: MODES[name] for name in ("serial", "parallel", "no leader")},
    "serial spill": {**MODES["serial"], **SPILL},
    "parallel spill": {**MODES["parallel"], **SPILL},
}

# The errors that each fault may cause.  A worker that dies early is "lost" (55000).
INTERRUPTIONS: dict[str, tuple[str, ...]] = {
    "cancel": ("57014",),
    "statement timeout": ("57014",),
    "broadcast timeout": ("57014",),
    "terminate leader": ("57P01", "08006"),
    "terminate worker": ("57P01", "55000"),
}
SHORTAGES: dict[str, tuple[str, ...]] = {
    "no free worker": (),
    "temp_file_limit": ("53400",),
    "shared memory refused": ("53100", "53200"),
}
ALLOWED = dict(INTERRUPTIONS, **SHORTAGES, crash=("57P02", "08006"))


@dataclass
class Job:
    name: str
    sql: str
    settings: Mapping[str, object]
    rows: list[Row]
    seconds: float = 0


@dataclass
class Report:
    outcomes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    latencies: list[tuple[float, str]] = field(default_factory=list)
    jobs_through_bhj: int = 0

    def __str__(self) -> str:
        lines = [f"{n:6}  {name}" for name, n in sorted(self.outcomes.items())]
        if self.latencies:
            median = statistics.median(seconds for seconds, _ in self.latencies)
            worst, job = max(self.latencies)
            lines.append(
                f"cancel latency: median {median * 1e3:.1f} ms, worst {worst * 1e3:.1f} ms ({job})"
            )
        lines += self.problems
        lines.append(f"{sum(self.outcomes.values())} faults, {len(self.problems)} problems")
        return "\n".join(lines)


class Trial:
    """A control connection, and the connection whose queries suffer."""

    def __init__(self, server: Server, seed: int, rows: int) -> None:
        self.server = server
        self.rng = Random(seed)
        self.report = Report()
        server.psql(TABLES.format(rows=rows))
        self.control = server.connect()
        self.variables = has_variables(self.control)
        if self.variables:
            self.control.execute("SELECT bhj.broadcast('names', 'TABLE dim', '{k}')")
        self.victim = self._connect()
        self.jobs: list[Job] = []
        for name, sql in {**QUERIES, **(VARIABLE_QUERIES if self.variables else {})}.items():
            with self.victim.settings({"bhj.enable": "off", "work_mem": "64MB"}):
                answer = self.victim.rows(sql)
            for mode, settings in FORCED.items():
                if not ("spill" in mode and name in VARIABLE_QUERIES):
                    self.jobs.append(Job(f"{name}, {mode}", sql, settings, answer))
        for job in self.jobs:
            self._prepare(job)
            start = time.monotonic()
            self.report.jobs_through_bhj += ran(
                explain(self.victim, job.sql, "ANALYZE, TIMING OFF")
            )
            job.seconds = time.monotonic() - start
        self._watch()

    def close(self) -> None:
        self.victim.close()
        self.control.close()

    def _connect(self) -> Connection:
        conn = self.server.connect()
        conn.execute(TEMPORARY)
        # A session keeps one segment from its first parallel query on.
        with conn.settings(MODES["parallel"]):
            conn.execute("SELECT count(*) FROM dim")
        conn.timeout = 60
        return conn

    def _watch(self) -> None:
        """Take note of the segments that last as long as the server."""
        self._unload()
        self.leftovers = Leftovers(self.server, self.control)

    def _unload(self) -> None:
        if self.variables:
            self.control.execute("SELECT bhj.unpersist('names')")

    def _prepare(self, job: Job) -> None:
        self._unload()
        self.victim.execute("RESET ALL; SET work_mem = '8MB'")
        self.victim.set(job.settings)

    def _limit_file_size(self, limit: str) -> None:
        """A segment over the limit is refused as it would be in a full /dev/shm."""
        command = f"prlimit --pid {self.victim.pid} --fsize={limit}:"
        self.control.execute(f"COPY (SELECT WHERE false) TO PROGRAM '{command}'")

    def _start(self, fault: str, job: Job) -> float | None:
        """Send the query and cause the fault.  Return the time of a cancel."""
        delay = self.rng.uniform(0, job.seconds)
        milliseconds = max(1, round(delay * 1000))
        setting = {
            "statement timeout": f"statement_timeout = {milliseconds}",
            "broadcast timeout": f"bhj.broadcast_timeout = {max(1, milliseconds // 3)}",
            "no free worker": f"max_parallel_workers = {self.rng.choice((0, 0, 1))}",
            "temp_file_limit": f"temp_file_limit = {self.rng.choice((0, 16, 200))}",
        }.get(fault)
        if fault == "shared memory refused":
            self._limit_file_size("600000")
            setting = "max_parallel_workers = 0"  # So that the leader is the one to ask.
        self.victim.send(f"SET LOCAL {setting}; {job.sql}" if setting else job.sql)
        if setting or (self.victim.ready(delay) and fault != "crash"):
            return None
        now, pid = time.monotonic(), self.victim.pid
        if fault == "cancel":
            self.control.execute(f"SELECT pg_cancel_backend({pid})")
            return now
        if fault == "crash":
            os.kill(pid, signal.SIGKILL)
        elif fault == "terminate leader":
            self.control.execute(f"SELECT pg_terminate_backend({pid})")
        else:
            self.control.execute(
                "SELECT pg_terminate_backend(pid) FROM (SELECT pid FROM pg_stat_activity"
                f" WHERE leader_pid = {pid} LIMIT 1) one"
            )
        return None

    def _recover(self) -> None:
        with suppress(ConnectionLost):
            self.control.execute("SELECT pg_sleep(60)")  # Ends when the server restarts.
        self.control.close()
        self.server.wait_until_ready()
        self.server.faults()
        self.control = self.server.connect()

    def inject(self, fault: str) -> None:
        jobs = self.jobs
        if fault in ("terminate worker", "no free worker", "shared memory refused"):
            jobs = [job for job in jobs if "serial" not in job.name]
        elif fault == "temp_file_limit":
            jobs = [job for job in jobs if "spill" in job.name]
        job = self.rng.choice(jobs)
        self._prepare(job)
        start = time.monotonic()
        canceled = self._start(fault, job)
        problems = []
        try:
            outcome = "right answer"
            if self.victim.wait().rows != job.rows:
                outcome = "wrong answer"
                problems.append(outcome)
            if fault in INTERRUPTIONS:  # It came too late; aim better next time.
                job.seconds = min(job.seconds, time.monotonic() - start)
        except SqlError as error:
            outcome = f"error {error.sqlstate}"
            # The limit that refuses a segment also stops a temporary file from growing.
            too_large = fault == "shared memory refused" and "File too large" in error.message
            if error.sqlstate not in ALLOWED[fault] and not too_large:
                problems.append(str(error))
            if canceled:
                self.report.latencies.append((time.monotonic() - canceled, job.name))
        self.report.outcomes[f"{fault}: {outcome}"] += 1

        if fault == "crash":
            self._recover()
        elif fault == "statement timeout":
            with suppress(SqlError):  # One that expires as a statement ends hits the next.
                self.victim.execute("SELECT")
        elif fault == "shared memory refused":
            self._limit_file_size("unlimited")
        if fault in ("crash", "terminate leader"):
            self.victim.close()
            before = segments(self.server)
            self.victim = self._connect()
            self.leftovers.lasting |= segments(self.server) - before
        if fault not in INTERRUPTIONS or self.rng.random() < 0.2:
            self._prepare(job)
            if self.victim.rows(job.sql) != job.rows:
                problems.append("wrong answer from the next query")
        if fault == "crash":
            for each in self.jobs:  # Whatever bhj keeps for the server's life is made again.
                if each.name in ("join, parallel", "variable lookup, serial"):
                    self._prepare(each)
                    self.victim.execute(each.sql)
            self._watch()
        self._unload()
        problems += self.leftovers.find()
        self.report.problems += [f"{fault} during {job.name}: {problem}" for problem in problems]


def run(server: Server, count: int, seed: int = 1, rows: int = 300000) -> Report:
    """Inject `count` interruptions, with a few shortages and crashes among them."""
    trial = Trial(server, seed, rows)
    faults = trial.rng.choices(list(INTERRUPTIONS), (4, 2, 1, 1, 2), k=count)
    faults += [*SHORTAGES] * (2 + count // 50) + ["crash"] * (1 + count // 250)
    trial.rng.shuffle(faults)
    try:
        for fault in faults:
            try:
                trial.inject(fault)
            except (SqlError, TimeoutError) as error:
                trial.report.problems += [f"after {fault}: {error}", *server.faults()]
                break
            if len(trial.report.problems) >= 10:
                break
    finally:
        trial.close()
    if trial.report.jobs_through_bhj < len(trial.jobs) / 2:
        trial.report.problems.append("most of the queries ran no BroadcastHashJoin")
    return trial.report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000, help="interruptions")
    parser.add_argument("--rows", type=int, default=300000, help="of the probe side")
    with Server(settings=SERVER_SETTINGS) as server:
        report = run(server, **vars(parser.parse_args()))
    print(report)
    return 1 if report.problems else 0


if __name__ == "__main__":
    run_main(main)
