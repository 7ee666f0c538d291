"""Runs a file of unittest tests."""

from __future__ import annotations

import importlib.util
import sys
import unittest
from pathlib import Path
from typing import Iterator

from .installation import ROOT
from .outcome import FAILED, PASSED, SKIPPED, Outcome

name_filter: str | None = None


class _Result(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.passed: list[unittest.TestCase] = []

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed.append(test)


def run(path: Path) -> Iterator[Outcome]:
    name = "_".join(path.relative_to(ROOT).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader, result = unittest.TestLoader(), _Result()
    if name_filter:
        loader.testNamePatterns = [f"*{name_filter}*"]
    sys.path.insert(0, str(path.parent))  # As when the file is run as a script.
    try:
        spec.loader.exec_module(module)
        loader.loadTestsFromModule(module).run(result)
    finally:
        sys.path.remove(str(path.parent))
    for status, tests in (
        (PASSED, [(test, "") for test in result.passed]),
        (FAILED, result.failures + result.errors),
        (FAILED, [(test, "passed unexpectedly") for test in result.unexpectedSuccesses]),
        (SKIPPED, result.skipped + result.expectedFailures),
    ):
        for test, detail in tests:
            yield Outcome(test.id().replace(f"{name}.", ""), status, detail)
