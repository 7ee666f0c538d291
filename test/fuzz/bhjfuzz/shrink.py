"""Cuts a failing case and its schema down, and writes them as a psql script."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from textwrap import indent

from bhjtest import SqlError

from .cases import Case
from .oracle import EXPLAINS, REFERENCE, Oracle, Verdict, opening
from .schema import Schema
from .template import knobs, render, without

ROW_COUNT = re.compile(r"(?<=generate_series\(1, )\d+(?=\) g$)")


class Shrinker:
    """Keeps each simplification after which the case still fails in the same way."""

    def __init__(self, oracle: Oracle, schema: Schema, case: Case, verdict: Verdict) -> None:
        self.oracle = oracle
        self.schema = schema
        self.case = case
        self.verdict = verdict
        self.setup = self._needed_setup()
        self._deadline = 0.0

    def shrink(self, seconds: float) -> str:
        self._deadline = time.monotonic() + seconds / 2
        self.oracle.load(self.setup)
        while self._shrink_case():
            pass
        self._deadline += seconds / 2
        self.setup = self._needed_setup()
        self._shrink_rows()
        for knob in reversed(knobs("".join(self.setup))):
            self._try_setup([without(statement, knob) for statement in self.setup])
        return self.script()

    def _needed_setup(self) -> list[str]:
        text = self.case.prelude + self.case.query
        return self.schema.statements(f"{render(text)} {render(text, bhj=False)}")

    def _fails(self, case: Case) -> bool:
        try:
            verdict = self.oracle.judge(case)
        except SqlError:  # The set-up needed what was removed.
            return False
        if verdict.kind == self.verdict.kind:
            self.verdict = verdict
        return verdict is self.verdict

    def _shrink_case(self) -> bool:
        before = self.case
        for knob in knobs(before.query + before.prelude + before.settings):
            parts = {
                name: without(getattr(self.case, name), knob)
                for name in ("query", "prelude", "settings")
            }
            case = replace(self.case, **parts)
            if case != self.case and time.monotonic() < self._deadline and self._fails(case):
                self.case = case
        return self.case != before

    def _try_setup(self, setup: list[str]) -> bool:
        if setup == self.setup or time.monotonic() > self._deadline:
            return False
        self.oracle.load(setup)
        if self._fails(self.case):
            self.setup = setup
        return self.setup is setup

    def _shrink_rows(self) -> None:
        for i in range(len(self.setup)):
            for divisor in (8, 2):
                while True:
                    fewer = ROW_COUNT.sub(lambda m: str(int(m[0]) // divisor), self.setup[i])
                    if not self._try_setup([*self.setup[:i], fewer, *self.setup[i + 1 :]]):
                        break

    def script(self) -> str:
        case = self.case
        lines = [indent(f"{self.verdict.kind}\n{self.verdict.detail}", "-- ")]
        lines += [f"{sql};" for sql in map(render, self.setup) if sql]
        for bhj, settings in ((False, REFERENCE), (True, case.settings)):
            query = render(case.query, bhj)
            lines += ["", f"{opening(case, bhj, settings)}{query};"]
            lines += [f"{fetch};" for fetch in case.fetches]
            lines += [f"EXPLAIN ({EXPLAINS[1]}) {query};"] * bhj + ["ROLLBACK;"]
        return "\n".join(lines) + "\n"
