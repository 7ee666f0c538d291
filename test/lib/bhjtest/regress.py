"""Runs a pg_regress script or an isolation spec, in a database of its own."""

from __future__ import annotations

import difflib
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from .installation import ROOT, HarnessError, run_program
from .outcome import SKIPPED, Outcome, judge
from .server import shared_server, temporary_directory

RESULTS = ROOT / "results"
MAX_DIFF_LINES = 80

accept = False


def run_script(path: Path) -> Iterator[Outcome]:
    if path.stem != "setup":
        yield _run("regress/pg_regress", path, ["setup"])


def run_spec(path: Path) -> Iterator[Outcome]:
    yield _run("isolation/pg_isolation_regress", path, ["--load-extension=bhj"])


def _run(driver: str, path: Path, arguments: list[str]) -> Outcome:
    server = shared_server()
    program = Path(server.installation.config["PGXS"]).parents[1] / "test" / driver
    if not program.exists():
        return Outcome(path.stem, SKIPPED, f"this PostgreSQL has no {program.name}")
    inputs, outputs = path.parents[1], temporary_directory()
    expected = inputs / "expected" / f"{path.stem}.out"
    result = outputs / "results" / expected.name
    command = [
        str(program),
        f"--bindir={server.installation.path('BINDIR')}",
        f"--inputdir={inputs}",
        f"--outputdir={outputs}",
        "--dbname=contrib_regression",
        *arguments,
        path.stem,
    ]
    try:
        run_program(command, env=server.env(), cwd=ROOT)
        return judge(path.stem, [])
    except HarnessError as error:
        if not result.exists():
            return judge(path.stem, [str(error)])
        report = str(error)

    kept = expected if accept else RESULTS / expected.name
    kept.parent.mkdir(exist_ok=True)
    shutil.copyfile(result, kept)
    if accept:
        return Outcome(path.stem, SKIPPED, f"wrote {expected.relative_to(ROOT)}; read it")
    wanted: list[str] = []
    with suppress(FileNotFoundError):
        wanted = expected.read_text(errors="replace").splitlines()
    got = result.read_text(errors="replace").splitlines()
    old, new = (str(file.relative_to(ROOT)) for file in (expected, kept))
    diff = list(difflib.unified_diff(wanted, got, old, new, lineterm=""))
    return judge(path.stem, diff[:MAX_DIFF_LINES] or [report])
