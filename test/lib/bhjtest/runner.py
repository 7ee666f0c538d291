"""Finds the tests of every suite, runs those asked for, and counts the outcomes."""

from __future__ import annotations

import argparse
import shutil
import time
import traceback
from collections import Counter
from pathlib import Path
from textwrap import indent
from typing import Callable, Iterator, NamedTuple

from . import cases, examples, regress, unit
from .installation import ROOT, HarnessError
from .outcome import FAILED, PASSED, SKIPPED, Outcome
from .server import shared_server


class Suite(NamedTuple):
    patterns: tuple[str, ...]
    run: Callable[[Path], Iterator[Outcome]]


SUITES = {
    "regress": Suite(("sql/*.sql",), regress.run_script),
    "isolation": Suite(("test/isolation/specs/*.spec",), regress.run_spec),
    "cases": Suite(("test/cases/*.sql",), cases.run),
    "python": Suite(("test/**/test_*.py",), unit.run),
    "docs": Suite(("README.md", "docs/*.md"), examples.run),
}


def select(words: list[str]) -> list[tuple[Suite, Path]]:
    """Return the files that the words name: by suite, by path, by directory or by stem."""
    files = [
        (name, path)
        for name, suite in SUITES.items()
        for pattern in suite.patterns
        for path in sorted(ROOT.glob(pattern))
    ]
    # A Python file that no wildcard finds runs when it is named.
    named = [("python", Path(w).resolve()) for w in words if w.endswith(".py") and Path(w).exists()]
    files += [file for file in named if file not in files and ROOT in file[1].parents]
    chosen = set() if words else set(files)
    for word in words:
        place = Path(word).resolve()
        found = {f for f in files if word in (f[0], f[1].stem) or place in (f[1], *f[1].parents)}
        if not found and word not in SUITES:
            raise HarnessError(f'no test matches "{word}"; the suites are {", ".join(SUITES)}')
        chosen |= found
    return [(SUITES[name], path) for name, path in files if (name, path) in chosen]


def run_file(suite: Suite, path: Path) -> Iterator[Outcome]:
    try:
        yield from suite.run(path)
    except HarnessError as error:
        yield Outcome("set-up", FAILED, str(error))
    except Exception:
        yield Outcome("set-up", FAILED, traceback.format_exc())
    if faults := shared_server().faults():
        yield Outcome("server log", FAILED, "\n".join(faults))
    shared_server().wait_until_ready()


def main() -> int:
    parser = argparse.ArgumentParser(description="Run bhj's tests on throw-away servers.")
    parser.add_argument(
        "tests", nargs="*", help=f"a suite ({', '.join(SUITES)}), directory, file or file's stem"
    )
    parser.add_argument("-k", metavar="TEXT", help="only Python tests with this in their name")
    parser.add_argument(
        "--accept", action="store_true", help="take pg_regress's output as the expected output"
    )
    options = parser.parse_args()
    regress.accept = options.accept
    unit.name_filter = options.k
    files = select(options.tests)

    print("Building bhj and starting a throw-away server", flush=True)
    print(shared_server().installation.config["VERSION"], flush=True)
    totals: Counter[str] = Counter()
    for suite, path in files:
        start = time.monotonic()
        outcomes = list(run_file(suite, path))
        counts = Counter(outcome.status for outcome in outcomes)
        totals += counts
        if outcomes:
            verdict = "FAIL" if counts[FAILED] else "ok" if counts[PASSED] else "skip"
            size = f"{len(outcomes):4} test{'s' if len(outcomes) > 1 else ' '}"
            print(f"{verdict:5}{str(path.relative_to(ROOT)):56}{size}", end="")
            print(f"{time.monotonic() - start:7.1f} s", flush=True)
        for name, status, detail in outcomes:
            if status != PASSED:
                print(indent(f"{status}: {name}\n{indent(detail.rstrip(), '  ')}", "     "))

    if totals[FAILED]:
        regress.RESULTS.mkdir(exist_ok=True)
        shutil.copyfile(shared_server().log, regress.RESULTS / "server.log")
        print("The server's log is in results/server.log.")
    skipped = f", {totals[SKIPPED]} skipped" if totals[SKIPPED] else ""
    print(f"{totals[PASSED]} passed, {totals[FAILED]} failed{skipped}")
    return 1 if totals[FAILED] else 0
