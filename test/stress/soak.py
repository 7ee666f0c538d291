#!/usr/bin/env python3
"""Mix joins, writes, VACUUM and variables in pgbench; check an invariant, and flat memory."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "lib"))

from bhjtest import MODES, Connection, ConnectionLost, HarnessError, Server, explain, ran, run_main
from leftovers import SETTINGS, Leftovers, has_variables

SERVER_SETTINGS = {**SETTINGS, "autovacuum": "off", "jit": "off", "bhj.force": "on"}
ACCOUNTS, BRANCHES = 20000, 4000
ALLOWED_GROWTH, ALLOWED_KB = 1.1, 1024

# Money only moves, from an account to its branch's reserve, which a join repeats.
TABLES = f"""
    CREATE TABLE branch (id int PRIMARY KEY, reserve numeric(12,2), name text);
    CREATE TABLE account (id int PRIMARY KEY, branch int, balance numeric(12,2));
    INSERT INTO branch SELECT g, 0, md5(g::text) FROM generate_series(0, {BRANCHES - 1}) g;
    INSERT INTO account SELECT g, g % {BRANCHES}, 0 FROM generate_series(0, {ACCOUNTS - 1}) g;
    ANALYZE;
    CREATE FUNCTION must(holds bool) RETURNS void LANGUAGE plpgsql
        AS $$ BEGIN ASSERT holds, 'the invariant does not hold'; END $$;
"""
AUDIT = f"""SELECT must(count(b.name) = {ACCOUNTS}
        AND sum(a.balance) * {ACCOUNTS // BRANCHES} + sum(b.reserve) = 0)
    FROM account a LEFT JOIN branch b ON b.id = a.branch;"""
PICK = f"\\set a random(0, {ACCOUNTS - 1})\n\\set n random(1, 999)\n"


def _audit(settings: dict[str, str], isolation: str = "READ COMMITTED") -> str:
    local = "".join(f"SET LOCAL {name} = '{value}';\n" for name, value in settings.items())
    return f"BEGIN ISOLATION LEVEL {isolation};\n{local}{AUDIT}\nCOMMIT;"


# Each script, and its weight.
SCRIPTS = {
    f"""{PICK}BEGIN;
    UPDATE account SET balance = balance - :n / 100.0 WHERE id = :a;
    UPDATE branch SET reserve = reserve + :n / 100.0 WHERE id = :a % {BRANCHES};
    COMMIT;""": 30,
    _audit(MODES["serial"]): 20,
    _audit(MODES["serial"], "REPEATABLE READ"): 5,
    _audit(MODES["parallel"]): 6,
    _audit({**MODES["serial"], "bhj.max_broadcast_size": "64kB"}): 4,
    _audit({**MODES["no leader"], "bhj.max_broadcast_size": "64kB"}): 2,
    "VACUUM (SKIP_LOCKED, ANALYZE) account, branch;": 1,
}
BROADCAST = "SELECT bhj.broadcast('names', 'SELECT id, name FROM branch', '{id}', replace => true);"
VARIABLE_SCRIPTS = {
    f"""SELECT must(count(*) = {ACCOUNTS} AND count(DISTINCT n.id) = {BRANCHES})
    FROM account a JOIN names n ON n.id = a.branch;""": 8,
    f"""{PICK}SELECT must(bhj.value('names', branch, 'name', '') = md5(branch::text))
    FROM account WHERE id = :a;""": 15,
    "SELECT bhj.unpersist('names');": 1,
    f"BEGIN;\nSELECT pg_advisory_xact_lock(1);\n{BROADCAST}\nCOMMIT;": 1,
}


class Report(NamedTuple):
    figures: str
    problems: list[str]


def _private_kb(conn: Connection) -> float:
    """Return the median private memory of pgbench's backends, or 0 if there are none."""
    sizes = []
    for (pid,) in conn.rows("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'"):
        with suppress(OSError):
            sizes += re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return statistics.median(map(int, sizes)) if sizes else 0


def run(server: Server, seconds: int, clients: int = 16) -> Report:
    server.psql(TABLES)
    with server.connect() as conn, ThreadPoolExecutor(1) as pool:
        scripts, variables = dict(SCRIPTS), has_variables(conn)
        problems = [] if ran(explain(conn, AUDIT)) else ["the audit ran no BroadcastHashJoin"]
        conn.execute(_audit(MODES["parallel"]))
        if variables:
            scripts.update(VARIABLE_SCRIPTS)
            conn.execute(f"{BROADCAST} SELECT bhj.value('names', 1, 'name', '')")
            conn.execute("SELECT bhj.unpersist('names')")
        leftovers = Leftovers(server, conn)

        arguments = ["-n", "-M", "prepared", f"-c{clients}", f"-T{seconds}"]
        for i, (script, weight) in enumerate(scripts.items()):
            path = server.directory / f"script{i}.sql"
            path.write_text(script)
            arguments.append(f"-f{path}@{weight}")
        pgbench = pool.submit(server.client, "pgbench", *arguments)
        samples = []
        with suppress(ConnectionLost):  # pgbench and the log tell of the crash.
            while not pgbench.done():
                time.sleep(min(1, seconds / 50))
                samples.append(_private_kb(conn))
        try:
            figures = re.findall(r"(?m)^number of transactions actually.*", pgbench.result())
        except HarnessError as error:
            return Report("", [*problems, str(error), *server.faults()])

        conn.execute(AUDIT)
        if variables:
            conn.execute("SELECT bhj.unpersist('names')")
        problems += leftovers.find()

    samples = [kb for kb in samples if kb]
    quarter = len(samples) // 4
    early, late = (statistics.median(samples[i * quarter :][:quarter] or [0]) for i in (1, 3))
    figures.append(f"private memory of a backend: {early:.0f} kB early, {late:.0f} kB late")
    # In a short run, backends are still filling their caches.
    if seconds >= 60 and late > early * ALLOWED_GROWTH + ALLOWED_KB:
        problems.append("memory grows")
    return Report("\n".join(figures), problems)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--clients", type=int, default=16)
    with Server(settings=SERVER_SETTINGS) as server:
        report = run(server, **vars(parser.parse_args()))
    print(report.figures, *report.problems, f"{len(report.problems)} problems", sep="\n")
    return 1 if report.problems else 0


if __name__ == "__main__":
    run_main(main)
