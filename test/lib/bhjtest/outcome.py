"""What a suite reports of each test."""

from __future__ import annotations

from typing import NamedTuple

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"


class Outcome(NamedTuple):
    name: str
    status: str
    detail: str = ""


def judge(name: str, problems: list[str]) -> Outcome:
    return Outcome(name, FAILED if problems else PASSED, "\n".join(problems))
