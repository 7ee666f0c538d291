"""Random tables and their contents.  Rows are computed in SQL, so that scripts stay short."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from random import Random
from typing import Collection

from .datatypes import COMMON_FAMILIES, DEFINITIONS, FAMILIES, TYPES, Expr, Type
from .template import new_knob, optional, render

NAME = "fuzz"

# What a caller can leave out, where the server lacks it or an extension beside bhj refuses it.
FEATURES = frozenset(
    "icu variables temporary partitions inheritance views security functions writes cursors".split()
)

# Around the size of a batch, and enough to outgrow the smallest memory limit.
SMALL_SIZES = (0, 1, 2, 7, *(20, 40, 64, 100, 100, 200, 300) * 3)
MEDIUM_SIZES = (300, 1023, 1024, 1025, 1100, 1100, 1300, 2100)
LARGE_SIZES = (3000, 5000)
SPARSE_STEP = 1009


@dataclass
class Table:
    name: str
    rows: int
    columns: list[Expr]
    statements: list[str] = field(default_factory=list)
    keys: list[Expr] = field(default_factory=list)  # Those that joins should favour.
    writable: bool = False
    source: str = ""  # The table that it is made from.


@dataclass
class Column:
    expr: Expr
    values: str
    constraint: str = ""
    knob: int = field(default_factory=new_knob)

    @property
    def definition(self) -> str:
        return f"{self.expr.sql} {self.expr.type.declaration}{self.constraint}"


class Schema:
    """A few tables that draw on the same families of types, so that they can be joined."""

    def __init__(self, rng: Random, features: Collection[str] = FEATURES) -> None:
        self.rng = rng
        self.features = features
        usable = [f for f in FAMILIES if "icu" in features or f not in ("icu", "caseless")]
        self.families = ["integer", *rng.sample(COMMON_FAMILIES, 3), *rng.sample(usable, 3)]
        self.steps = {family: rng.choice((1, 1, SPARSE_STEP)) for family in self.families}
        self.key_type = rng.choice(FAMILIES[rng.choice(("integer", *self.families[:4]))][:2])
        self.layout = rng.getrandbits(32)

        sizes = [rng.choice(SMALL_SIZES) for _ in range(4)]
        sizes += [rng.choice(MEDIUM_SIZES) for _ in range(3)] + [rng.choice(LARGE_SIZES)]
        self.tables = [self._table(f"t{i}", rows) for i, rows in enumerate(sizes)]
        lasting = [t for t in self.tables if "TEMP" not in t.statements[0]]
        self.variables: list[Table] = []
        if lasting and "views" in features:
            self.tables.append(self._view("w0", rng.choice(lasting)))
        if "variables" in features:
            self.variables = [self._variable(f"v{i}", rng.choice(self.tables)) for i in range(2)]
            self.tables += self.variables

    def statements(self, query: str | None = None) -> list[str]:
        """Return templates that make the schema anew, or as much of it as a query needs."""
        needed: list[str] = []
        words = set(re.findall(r"[a-z0-9]+", query or ""))
        for table in reversed(self.tables):
            if query is None or table.name in words:
                needed[:0] = table.statements
                words.add(table.source)
        text = render("\n".join(needed)) + (" ".join(DEFINITIONS) if query is None else query)
        definitions = [
            optional(sql)
            for name, sql in DEFINITIONS.items()
            if name in text and (name != "caseless" or "icu" in self.features)
        ]
        return [
            "DISCARD TEMP",
            f"DROP SCHEMA IF EXISTS {NAME} CASCADE",
            f"CREATE SCHEMA {NAME}",
            f"SET search_path = {NAME}",
            *definitions,
            *needed,
        ]

    def _chance(self, probability: float, feature: str = "") -> bool:
        return self.rng.random() < probability and (not feature or feature in self.features)

    def _hash(self, modulus: int) -> str:
        return f"abs(hashint4(g + {self.rng.randrange(10**6)})::int8) % {modulus}"

    def _column(self, name: str, type_: Type, rows: int) -> Column:
        rng = self.rng
        span = rng.choice((3, 10, 30, 30, 100, 100, 300, rows + 1, 2 * rows + 1))
        skewed = self._chance(0.1)
        if skewed:
            integer = f"CASE WHEN g % 3 = 0 THEN 1 ELSE {self._hash(span)} END"
        else:
            run = max(1, rows // span)
            integer, span = rng.choice(
                [
                    ("g", rows + 1),
                    (f"g - {rows // 4}", rows + 1),
                    (f"g % {span}", span),
                    (f"g / {run}", rows // run + 1),
                    (self._hash(span), span),
                    (f"{self._hash(span)} - 2", span),
                ]
            )
        step = 1 if name == "k" else self.steps[type_.family]
        values = type_.value(f"({integer})" if step == 1 else f"(({integer}) * {step})")
        bound: float = span * step * (2**32 if type_.family == "far" else 1)

        if type_.extremes and self._chance(0.3):
            some = rng.sample(type_.extremes, rng.randint(1, len(type_.extremes)))
            arms = " ".join(f"WHEN {i} THEN {type_.extreme(text)}" for i, text in enumerate(some))
            values = optional(f"CASE {self._hash(60)} {arms} ELSE {values} END", values)
            bound = math.inf if type_.wild else bound
        constraint = ""
        if self._chance(0.45):
            share = rng.choice((*(1, 10, 10, 30, 50) * 4, 90, 90, 100))
            values = optional(f"CASE WHEN {self._hash(100)} >= {share} THEN {values} END", values)
        elif self._chance(0.5):
            constraint = optional(" NOT NULL")
        copies = max(1, rows / min(span, type_.distinct))
        return Column(Expr(name, type_, bound, copies, skewed, stored=True), values, constraint)

    def _table(self, name: str, rows: int) -> Table:
        rng = self.rng
        serial = Column(Expr("id", TYPES["int4"], rows, 1, stored=True), "g")
        key_type = (
            self.key_type if self._chance(0.7) else rng.choice(FAMILIES[self.key_type.family])
        )
        key = self._column("k", key_type, rows)
        families = rng.sample(self.families, rng.randint(3, len(self.families)))
        columns = [serial, key]
        columns += [
            self._column(f"c{i}", rng.choice(FAMILIES[family]), rows)
            for i, family in enumerate(["integer", *families])
        ]
        if self._chance(0.6):
            rng.shuffle(columns)
        if dropped := self._chance(0.25):
            junk = Column(Expr("junk", TYPES["text"]), "repeat('x', g % 5)")
            columns.insert(rng.randrange(len(columns)), junk)

        def listed(items: list[str]) -> str:
            rest = (optional(f",\n    {s}", knob=c.knob) for s, c in zip(items[1:], columns[1:]))
            return items[0] + "".join(rest)

        definition = f"{name} ({listed([c.definition for c in columns])})"
        table = Table(name, rows, [c.expr for c in columns if c.expr.sql != "junk"], writable=True)
        table.keys = [key.expr, serial.expr]
        if partitioned := self._chance(0.25, "partitions"):
            table.statements = self._partitions(name, definition, key, columns)
            table.keys = [key.expr]
        else:
            kind = "TEMP " if self._chance(0.15, "temporary") else rng.choice(("", "", "UNLOGGED "))
            sparse = optional(" WITH (fillfactor = 20)") if self._chance(0.1) else ""
            table.statements = [f"CREATE {kind and optional(kind)}TABLE {definition}{sparse}"]
        values = listed([c.values for c in columns])
        table.statements.append(
            f"INSERT INTO {name} SELECT {values}\n  FROM generate_series(1, {rows}) g"
        )
        if dropped:
            table.statements.append(optional(f"ALTER TABLE {name} DROP junk"))
        table.statements += map(optional, self._history(table, partitioned))
        return table

    def _partitions(
        self, name: str, definition: str, key: Column, columns: list[Column]
    ) -> list[str]:
        # Tables often share their bounds, which a partitionwise join needs.
        rng = Random(self.layout) if self._chance(0.7) else self.rng
        method = rng.choice(("RANGE", "LIST", "HASH"))
        points = [constant(key.expr.type, n) for n in sorted(rng.sample(range(10, 99, 4), 6))]
        if method == "HASH":
            modulus = rng.randint(1, 4)
            bounds = [f"FOR VALUES WITH (MODULUS {modulus}, REMAINDER {i})" for i in range(modulus)]
        elif method == "LIST":
            lists = (points[:1], points[1:4], [*points[4:], *["NULL"] * rng.randrange(2)])
            bounds = [*(f"FOR VALUES IN ({', '.join(each)})" for each in lists), "DEFAULT"]
        else:
            edges = ["MINVALUE", *points[:2], rng.choice(("MAXVALUE", points[4]))]
            bounds = [f"FOR VALUES FROM ({a}) TO ({b})" for a, b in zip(edges, edges[1:])]
            bounds.append("DEFAULT")

        statements = [f"CREATE TABLE {definition} PARTITION BY {method} (k)"]
        for i, bound in enumerate(bounds):
            part = f"{name}_{i}"
            plain = f"CREATE TABLE {part} PARTITION OF {name} {bound}"
            special = ""
            if self._chance(0.15):
                special = f"{plain} PARTITION BY HASH ({self.rng.choice(('k', 'id'))})" + "".join(
                    f";\nCREATE TABLE {part}_{n} PARTITION OF {part}"
                    f" FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
                    for n in range(2)
                )
            elif self._chance(0.2):
                reordered = ", ".join(c.definition for c in reversed(columns))
                special = f"CREATE TABLE {part} ({reordered});\n"
                special += f"ALTER TABLE {name} ATTACH PARTITION {part} {bound}"
            statements.append(optional(special, plain) if special else plain)
        return statements

    def _history(self, table: Table, partitioned: bool) -> list[str]:
        """Return what happens to a table after it is loaded."""
        rng, name = self.rng, table.name
        steps = []
        if stale := self._chance(0.1):
            steps.append(f"ANALYZE {name}")
        if self._chance(0.3):
            type_ = rng.choice(FAMILIES[rng.choice(self.families)])
            default = rng.choice((f" DEFAULT {constant(type_, 1)}", ""))
            steps.append(f"ALTER TABLE {name} ADD added {type_.declaration}{default}")
            steps.append(f"UPDATE {name} SET added = {constant(type_, 2)} WHERE id % 7 = 0")
            table.columns.append(Expr("added", type_, copies=max(1, table.rows), skewed=True))
        if self._chance(0.1):
            steps.append(f"ALTER TABLE {name} ADD twice int8 GENERATED ALWAYS AS (id * 2) STORED")
            table.columns.append(Expr("twice", TYPES["int8"], 2 * table.rows, 1))
        elif not partitioned and self._chance(0.1, "inheritance"):
            kind = "TEMP " if "TEMP" in table.statements[0] else ""
            steps.append(
                f"CREATE {kind}TABLE {name}_child (extra int) INHERITS ({name});\n"
                f"WITH moved AS (DELETE FROM {name} WHERE id % 4 = 0 RETURNING *)"
                f" INSERT INTO {name}_child SELECT * FROM moved"
            )
        if not partitioned and self._chance(0.35):
            steps.append(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
        if self._chance(0.2):
            steps.append(f"CREATE INDEX ON {name} (c0)")
        if self._chance(0.3):
            doomed = rng.choice((*("id % 5 = 0", "id BETWEEN 30 AND 600") * 4, "id % 50 <> 0"))
            steps.append(f"DELETE FROM {name} WHERE {doomed}")
        if self._chance(0.25):
            ending = rng.choice(("COMMIT", "ROLLBACK"))
            steps.append(f"BEGIN; UPDATE {name} SET c0 = c0 / 2 WHERE id % 3 = 1; {ending}")
        if self._chance(0.15, "security"):
            steps.append(
                f"ALTER TABLE {name} ENABLE ROW LEVEL SECURITY;\n"
                f"CREATE POLICY some_rows ON {name} USING (id % 4 <> 1)"
            )
        if self._chance(0.4):
            steps.append(f"VACUUM {name}")
        if not stale and self._chance(0.9):
            steps.append(f"ANALYZE {name}")
        return steps

    def _view(self, name: str, source: Table) -> Table:
        kind = self.rng.choice(
            ("VIEW {}", "VIEW {} WITH (security_barrier)", "MATERIALIZED VIEW {}")
        )
        sql = f"CREATE {kind.format(name)} AS SELECT * FROM {source.name} WHERE id % 6 <> 0"
        return replace(source, name=name, statements=[sql], writable=False, source=source.name)

    def _variable(self, name: str, source: Table) -> Table:
        """Return a broadcast variable, beside which is a plain copy to check lookups against."""
        hashable = [c for c in source.columns if c.type.family != "money"]
        keys = self.rng.sample(hashable, self.rng.choice((1, 1, 2)))
        if name == "v0":
            keys = [c for c in hashable if c.sql == "id"]
        names = ",".join(key.sql for key in keys)
        statements = [
            f"SELECT bhj.broadcast('{name}', 'SELECT * FROM {source.name}', '{{{names}}}')",
            optional(f"CREATE TABLE {name}_copy AS TABLE {name}; CREATE INDEX ON {name}_copy (id)"),
        ]
        return Table(name, source.rows, source.columns, statements, keys, source=source.name)


def constant(type_: Type, integer: int) -> str:
    """Return the value that an integer stands for, without reference to a row."""
    if type_.name == "int4":
        return f"({integer})" if integer < 0 else str(integer)
    return re.sub(r"\bg\b", "1", type_.value(f"({integer})" if integer < 0 else integer))
