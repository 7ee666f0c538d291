"""Runs the SQL examples of a Markdown page, in order, in one psql."""

from __future__ import annotations

import functools
import re
import textwrap
from pathlib import Path
from typing import Iterator, NamedTuple

from .installation import ROOT, HarnessError, run_program
from .outcome import Outcome, judge
from .server import Server

STAR_ROWS = 120000
FENCE = re.compile(
    r"(?:^ *<!-- test: (?P<rule>[^\n]*?) -->\s*?\n)?^ *```(?P<language>\w*)\n(?P<body>.*?)^ *```",
    re.M | re.S,
)
HIDDEN = re.compile(r"^<!-- test setup\n(?P<body>.*?)^-->", re.M | re.S)
SEPARATOR = "=== next example ==="


class Example(NamedTuple):
    line: int
    sql: str
    rule: str


def parse(page: str) -> list[Example]:
    examples = []
    for match in sorted([*FENCE.finditer(page), *HIDDEN.finditer(page)], key=lambda m: m.start()):
        line = page.count("\n", 0, match.start("body")) + 1
        fields = match.groupdict()
        rule = fields.get("rule") or ""
        if not re.fullmatch(r"|skip\b.*|error \w{5}|shows .+", rule):
            raise HarnessError(f'line {line}: unknown rule "{rule}"')
        if fields.get("language", "sql") == "sql" and not rule.startswith("skip"):
            examples.append(Example(line, textwrap.dedent(match["body"]), rule))
    return examples


def check(example: Example, output: str) -> list[str]:
    kind, _, argument = example.rule.partition(" ")
    errors = re.findall(r"^(?:psql:\S+ )?(?:ERROR|FATAL): +(\w{5}):", output, flags=re.M)
    if errors != ([argument] if kind == "error" else []) or "invalid command \\" in output:
        return [f"expected {example.rule if kind == 'error' else 'no error'}", output]
    if kind == "shows" and not re.search(argument, output):
        return [f'the output does not match "{argument}"', output]
    return []


@functools.lru_cache(maxsize=None)
def _server() -> Server:
    """Examples create roles and alter the system, so they keep off the shared server."""
    server = Server(extension=False).start()
    schema = (ROOT / "test/bench/star.sql").read_text()
    server.psql(f"\\set rows {STAR_ROWS}\n{schema}", server.create_database("star"))
    return server


def run(path: Path) -> Iterator[Outcome]:
    examples = parse(path.read_text(encoding="utf-8"))
    if not examples:
        return
    server = _server()
    database = server.create_database("examples", "TEMPLATE star")
    script = ["\\set VERBOSITY verbose", "SET search_path = public, star;"]
    if not any(re.search(r"CREATE EXTENSION bhj", example.sql, re.I) for example in examples):
        server.psql("CREATE EXTENSION bhj", database)
    for example in examples:
        # The semicolon ends a statement that the page leaves open.
        script += [f"\\warn {SEPARATOR}", example.sql, ";"]
    psql = server.installation.program("psql")
    output = run_program([psql, "-X"], input="\n".join(script), env=server.env(database))
    outputs = output.split(f"{SEPARATOR}\n")[1:]
    if len(outputs) != len(examples):
        raise HarnessError(f"an example has an unclosed quote or comment:\n{output}")
    for example, text in zip(examples, outputs):
        yield judge(f"line {example.line}", check(example, text) + server.faults())
