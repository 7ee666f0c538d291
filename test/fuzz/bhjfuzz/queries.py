"""Random SELECT statements around equi-joins, with results of a bounded size."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from random import Random
from typing import Callable

from .datatypes import Expr, comparable
from .expressions import BOOL, INT4, INT8, TEXT, Expressions, Scope
from .schema import Schema, Table
from .template import new_knob, optional

MAX_JOIN_ROWS = 5000
JOIN_TYPES = ("JOIN",) * 12 + ("LEFT JOIN",) * 6 + ("RIGHT JOIN", "RIGHT JOIN", "FULL JOIN")


@dataclass
class Relation:
    """A FROM item or a whole query."""

    sql: str
    columns: list[Expr]
    rows: float
    keys: list[Expr] = field(default_factory=list)
    ordered: bool = False
    joined: bool = False


class Queries(Expressions):
    """Makes one statement.

    `risk` says where an expression may fail: "nowhere", in the "output", or "anywhere".
    With `large`, build sides are likely to outgrow a small memory limit.
    """

    def __init__(self, rng: Random, schema: Schema, risk: str = "nowhere", large: bool = False):
        super().__init__(rng, schema)
        self.risk = risk
        self.large = large
        self.aliases: list[str] = []
        self.skips_rows = False  # Some output may never be computed.
        self._ctes: list[str] = []
        self._used: list[Table] = []

    def statement(self) -> Relation:
        shapes: list[Callable[[], Relation]]
        shapes = [self._select, self._set_operation, self._rescanned]
        shapes += [self._grouped_twins, self._repeated, self._recursive]
        query = self.rng.choices(shapes, (75, 8, 8, 5, 2, 2))[0]()
        if self._ctes:
            query.sql = "WITH " + ",\n".join(self._ctes) + "\n" + query.sql
        return query

    def _alias(self) -> str:
        self.aliases.append(f"a{len(self.aliases)}")
        return self.aliases[-1]

    def _name(self, sql: str, source: Relation | Table) -> Relation:
        alias = self._alias()
        columns, keys = (
            [replace(c, sql=f"{alias}.{c.sql}") for c in some]
            for some in (source.columns, source.keys)
        )
        return Relation(f"{sql} {alias}", columns, source.rows, keys)

    def _table(self, probe: bool) -> Table:
        def weight(table: Table) -> float:
            if table.rows > 2500:
                return 12 if self.large else 0.6 if probe else 0.15
            return 4 if (table.rows >= 300) == (probe or self.large) else 1

        if self._used and self.chance(0.15):
            return self.rng.choice(self._used[-2:])
        (table,) = self.rng.choices(self.schema.tables, [weight(t) for t in self.schema.tables])
        self._used.append(table)
        return table

    def _source(self, depth: int, probe: bool = False) -> Relation:
        """Return a FROM item that is not a join."""
        if depth and self.chance(0.16):
            query = self._union_all() if self.chance(0.35) else self._select(depth - 1, top=False)
            if self.chance(0.3):
                name = f"cte{len(self._ctes)}"
                how = self.rng.choice(("", "MATERIALIZED ", "MATERIALIZED ", "NOT MATERIALIZED "))
                self._ctes.append(f"{name} AS {optional(how)}({query.sql})")
                self._used.append(Table(name, int(query.rows), query.columns))
                return self._name(name, query)
            return self._name(f"({query.sql})", query)
        if self.chance(0.03):
            rows = self.rng.choice((1, 5, 50, 1500 if probe else 100))
            sql = f"(SELECT n FROM generate_series(1, {rows}) n)"
            if rows == 5:
                sql = "(SELECT * FROM (VALUES (1), (2), (2), (NULL), (30)) v (n))"
            return self._name(sql, Relation("", [Expr("n", INT4, 1500, 1)], rows))
        table = self._table(probe)
        if self.chance(0.02, "functions") and table.writable:
            return self._name(f"(SELECT * FROM {table.name} WHERE leader_only(id) > 1)", table)
        if self.chance(0.02) and table.writable:
            test = self.rng.choice(("random() >= 0", "tableoid > 0", "ctid > '(0,0)'"))
            return self._name(f"(SELECT * FROM {table.name} WHERE {test})", table)
        if self.large and table.writable and table.rows < 2500 and self.chance(0.6):
            sql = f"(SELECT *, rpad(id::text, 600) AS pad FROM {table.name} OFFSET 0)"
            columns = table.columns + [Expr("pad", TEXT, copies=1)] * len(table.columns)
            return self._name(sql, replace(table, columns=columns))
        return self._name(table.name, table)

    def _union_all(self) -> Relation:
        tables = [self.rng.choice(self.schema.tables[:7]) for _ in range(2)]
        pairs = []
        for a in tables[0].columns:
            like = [b for b in tables[1].columns if b.type.general == a.type.general]
            pairs += [(a, a if tables[0] is tables[1] else self.rng.choice(like))] if like else []
        arms = [
            f"SELECT {', '.join(f'{p[side].sql} o{i}' for i, p in enumerate(pairs))} FROM {t.name}"
            for side, t in enumerate(tables)
        ]
        for side, table in enumerate(tables):  # With a WHERE or a join, an arm stays a subquery.
            form = self.rng.randrange(4)
            if form == 0:
                arms[side] += optional(f" JOIN (SELECT id FROM {table.name}) j USING (id)")
            elif form > 1:
                scope = [replace(c, sql=f"{table.name}.{c.sql}") for c in table.columns]
                arms[side] += optional(f" WHERE {self._filter(scope)}")
        columns = [
            Expr(
                f"o{i}",
                a.type.general,
                max(a.bound, b.bound),
                a.copies + b.copies,
                a.skewed or b.skewed,
            )
            for i, (a, b) in enumerate(pairs)
        ]
        sql = arms[0] + optional(f" UNION ALL {arms[1]}")
        return Relation(sql, columns, sum(table.rows for table in tables))

    def _key_pair(
        self, left: Relation, right: Relation, fan_out: float
    ) -> tuple[Expr, Expr] | None:
        """Choose columns to equate, such that a left row has at most about fan_out matches."""
        for attempt in range(12):
            favoured = attempt < 2 and right.keys and self.chance(0.3)
            b = self.rng.choice(right.keys if favoured else right.columns)
            loose = self.chance(0.1)
            candidates = [
                a
                for a in left.columns
                if a.type.family == b.type.family or (loose and comparable(a.type, b.type))
            ]
            if candidates:
                partners = [a for a in candidates if favoured and a in left.keys]
                a = self.rng.choice(partners or candidates)
                # Sparse values seldom meet dense ones.
                alike = attempt > 5 or (a.bound > 20000) == (b.bound > 20000)
                if alike and _matches(a, b, right) <= fan_out:
                    return a, b
        return None

    def _equality(self, left: Relation, a: Expr, b: Expr) -> str:
        sides = [a.sql, b.sql]
        if self.chance(0.12):
            self.risky = self.risk == "anywhere" and self.chance(0.5)
            computed = self.scalar(left.columns, 1, a)
            self.risky = False
            if comparable(computed.type, b.type) and not b.skewed:
                sides[0] = computed.sql
        if self.chance(0.08):
            forms = {"integer": "({}::numeric + 1)", "text": "lower({})", "numeric": "(- {})"}
            form = forms.get(b.type.family, "COALESCE({0}, {0})")
            form = self.rng.choice((form, "({}::int8 # 1)")) if b.type.family == "integer" else form
            sides[1] = optional(form.format(b.sql), b.sql)
        self.rng.shuffle(sides)
        return " = ".join(sides)

    def _condition(
        self, left: Relation, right: Relation, fan_out: float
    ) -> tuple[str, float] | None:
        """Return a join condition, and the matches that it gives each left row."""
        pair = self._key_pair(left, right, fan_out)
        if pair is None:
            return None
        sql = self._equality(left, *pair)
        more = [self._key_pair(left, right, math.inf) for _ in range(2) if self.chance(0.04)]
        if self.chance(0.12):  # Unrelated columns seldom both match; functions of one key do.
            form = self.rng.choice(
                ("({} IS NULL)", "length(({})::text) / 9", "num_nulls({})::int2")
            )
            sql += optional(" AND " + " = ".join(form.format(key.sql) for key in pair))
        if self.large and self.chance(0.3):
            sql += optional(" AND " + " = ".join(f"rpad(({key.sql})::text, 600)" for key in pair))
        if pair[1] in right.keys and right.sql.startswith("v"):
            for key in right.keys:  # A variable is probed only on all of its keys.
                partner = self.pick(left.columns, lambda a: a.type.family == key.type.family)
                more += [(partner, key)] if partner and key != pair[1] else []
        sql += "".join(optional(f" AND {self._equality(left, *each)}") for each in more if each)
        if self.chance(0.2):
            scope = self.rng.choice(
                (left.columns, right.columns, *[left.columns + right.columns] * 2)
            )
            sql += optional(f" AND {self._filter(scope)}")
        return sql, _matches(*pair, right)

    def _filter(self, scope: Scope) -> str:
        self.risky = self.risk == "anywhere" and self.chance(0.5)
        sql = self.predicate(scope)
        self.risky = False
        return sql

    def _joins(self, count: int, depth: int, probe: bool = True) -> Relation:
        left = self._source(depth, probe)
        for _ in range(count):
            nested = depth and self.chance(0.08)
            right = self._joins(1, depth - 1, False) if nested else self._source(depth)
            condition = self._condition(left, right, max(1.5, MAX_JOIN_ROWS / max(1, left.rows)))
            if condition is None:
                continue
            kind = self.rng.choice(JOIN_TYPES)
            item = f"({right.sql})" if right.joined else right.sql
            sql = left.sql + optional(f"\n  {optional(kind, 'JOIN')} {item} ON {condition[0]}")
            rows = left.rows * condition[1] + (right.rows if kind[0] in "RF" else 0)
            columns = [replace(c, copies=c.copies * condition[1]) for c in left.columns]
            columns += [replace(c, copies=max(c.copies, left.rows)) for c in right.columns]
            left = Relation(sql, columns, rows, left.keys, joined=True)
        return left

    def _sublink(self, outer: Relation, depth: int) -> str:
        """Return a test that can become a semi join or an anti join."""
        inner = self._joins(int(self.chance(0.15)), depth, probe=False)
        tests = [optional(self._filter(inner.columns), "true")] if self.chance(0.5) else []
        negation = self.rng.choice(("", "NOT "))
        if self.chance(0.5):
            condition = self._condition(outer, inner, math.inf)
            tests += condition[:1] if condition else []
            return f"{negation}EXISTS (SELECT FROM {inner.sql}{_where(tests)})"
        pairs = [self._key_pair(outer, inner, math.inf) for _ in range(1 + self.chance(0.1))]
        found = [pair for pair in pairs if pair]
        if not found:
            return "true"
        tested, listed = (", ".join(pair[side].sql for pair in found) for side in (0, 1))
        if negation and self.chance(0.5):
            tests.append(optional(f"{found[0][1].sql} IS NOT NULL", "true"))
        return f"({tested}) {negation}IN (SELECT {listed} FROM {inner.sql}{_where(tests)})"

    def _from(self, depth: int, top: bool, outer: Scope = ()) -> Relation:
        """Return the FROM and WHERE clauses of a query."""
        sublinks = self.rng.choices((0, 1, 2), (75, 22, 3) if top else (92, 8, 0))[0]
        joins = self.rng.choices(
            range(5), (30 * sublinks, 58, 28, 10, 4) if top else (6, 4, 0, 0, 0)
        )
        source = self._joins(joins[0], depth, probe=top and not outer)
        tests = [self._sublink(source, max(0, depth - 1)) for _ in range(sublinks)]
        tests += [self._filter(source.columns) for _ in range(2) if self.chance(0.22)]
        if self.chance(0.01):
            tests.append(self.rng.choice(("current_user <> ''", "(SELECT false)", "1 = 0")))
        for reference in self.rng.sample(outer, min(len(outer), 3)):
            column = self.pick(source.columns, lambda c: c.type.family == reference.type.family)
            if column and len(tests) < 3:
                operator = self.rng.choice(("=", "<>", "<>", "<", ">="))
                tests.append(f"{column.sql} {operator} {reference.sql}")
        source.sql = f"\nFROM {source.sql}{_where([optional(test, 'true') for test in tests])}"
        return source

    def _select(self, depth: int = 1, top: bool = True, outer: Scope = ()) -> Relation:
        source = self._from(depth, top, outer)
        scope, rng = source.columns, self.rng
        self.risky = top and self.risk != "nowhere"
        if grouped := self.chance(0.55 if top else 0.25):
            outputs, tail, rows = self._grouping(source)
        else:
            count = rng.randint(5, 9) if self.large or not top else rng.randint(1, 5)
            outputs, tail, rows = [self.scalar(scope) for _ in range(count)], "", source.rows
            if not top:
                # Under an outer join, a constant or a COALESCE becomes a placeholder.
                outputs += [min(scope, key=lambda c: c.copies)]
                outputs += [Expr("7", INT4, 7)] if self.chance(0.3) else []
            if self.chance(0.04):
                window = f"PARTITION BY {rng.choice(scope).sql} ORDER BY {rng.choice(scope).sql}"
                outputs.append(Expr(f"{rng.choice(('rank()', 'count(*)'))} OVER ({window})", INT8))
            if top and source.rows <= 300 and self.chance(0.1):
                outputs.append(Expr(f"({self._sublink(source, 0)})", BOOL))
            if top and self.chance(0.02):
                alias = rng.choice(scope).sql.partition(".")[0]
                outputs.append(Expr(f"length({alias}::text)", INT4))
        self.risky = False

        distinct, ordered = self.chance(0.05), self.chance(0.25 if top else 0.06)
        if ordered and not grouped and self.chance(0.6):
            # A join filters for a LIMIT by a plain first key, whose ties it must let through.
            outputs.insert(0, max(rng.sample(scope, min(2, len(scope))), key=lambda c: c.copies))
        if distinct or ordered:
            outputs = [output.canonical() for output in outputs]
        knobs = [new_knob() for _ in outputs]
        items = [f"{output.sql} AS o{i}" for i, output in enumerate(outputs)]
        items[0] = optional(items[0], "0 AS o0")
        sql = f"SELECT {optional('DISTINCT ') * distinct}{_list(items, knobs)}{source.sql}{tail}"
        if ordered:
            directions = ("", "", " DESC", " NULLS FIRST")
            order = [f"o{i}{rng.choice(directions)}" for i in range(len(outputs))]
            sql += f"\nORDER BY {_list(order, knobs)}"
            if not top or self.chance(0.6):
                limit = rng.choice((0, 1, 3, 10, 10, 100, 1030))
                sql += optional(f" LIMIT {limit}{rng.choice(('', '', ' OFFSET 2'))}")
                rows, self.skips_rows = min(rows, limit), True
        columns = [
            replace(output, sql=f"o{i}", copies=min(output.copies, max(1, rows)))
            for i, output in enumerate(outputs)
        ]
        return Relation(sql, columns, rows, ordered=ordered)

    def _grouping(self, source: Relation) -> tuple[list[Expr], str, float]:
        """Return the outputs, the GROUP BY and HAVING clauses, and the number of groups."""
        rng, scope = self.rng, source.columns
        keys = [self.scalar(scope, 1) for _ in range(rng.choices(range(4), (35, 42, 17, 6))[0])]
        keys = [key for key in keys if "SELECT" not in key.sql]
        outputs = [replace(key.canonical(), copies=len(keys) ** 3) for key in keys]
        outputs += [self.aggregate(scope) for _ in range(rng.randint(1, 4))]
        listed = ", ".join(key.sql for key in keys)
        tail = f"\nGROUP BY {listed}" if keys else ""
        if keys and self.chance(0.16):
            sets = ("{0}", "ROLLUP ({0})", "CUBE ({0})", "GROUPING SETS (({0}), ({1}), ())")
            tail = f"\nGROUP BY {optional(rng.choice(sets).format(listed, keys[-1].sql), listed)}"
            outputs.append(Expr(f"GROUPING({listed})", INT4, 8))
        if self.chance(0.1):
            self.risky, self.skips_rows = False, True
            tail += optional(f"\nHAVING {self.predicate([self.aggregate(scope)], 0)}")
        return outputs, tail, source.rows if keys else 1

    def _set_operation(self) -> Relation:
        """Combine two joins, often the same one, whose build sides can then be shared."""
        first = self._from(1, top=True)
        second = first if self.chance(0.6) else self._from(1, top=True)
        operator = self.rng.choice(("UNION ALL",) * 4 + ("UNION", "INTERSECT", "EXCEPT ALL"))
        pairs = []
        for a in self.rng.choices(first.columns, k=3):
            b = self.pick(second.columns, lambda c: c.type.general == a.type.general)
            if b and not (operator != "UNION ALL" and (a.type.general.canonical)):
                pairs.append((a, b))
        left, right = (", ".join(["1", *(p[side].sql for p in pairs)]) for side in (0, 1))
        sql = f"SELECT {left}{first.sql}" + optional(f"\n{operator}\nSELECT {right}{second.sql}")
        return Relation(sql, [], first.rows + second.rows)

    def _grouped_twins(self) -> Relation:
        """Group two branches that share their tables, and compute different things from them."""
        source = self._from(0, top=True)
        strings = [c for c in source.columns if c.type.family == "text"]
        pairs = []
        for column in self.rng.choices(source.columns + 5 * strings, k=3):
            a, b = (self.scalar(source.columns, 3, column) for _ in range(2))
            pairs.append((a, b if a.type.general == b.type.general else a))
        left, right = (
            f"SELECT {', '.join(f'{p[side].sql} o{i}' for i, p in enumerate(pairs))}{source.sql}"
            for side in (0, 1)
        )
        columns = [
            Expr(f"o{i}", a.type.general, max(a.bound, b.bound)) for i, (a, b) in enumerate(pairs)
        ]
        union = self._name(f"({left}\nUNION ALL\n{right})", Relation("", columns, 2 * source.rows))
        outputs, tail, rows = self._grouping(union)
        items = ", ".join(f"{output.sql} AS o{i}" for i, output in enumerate(outputs))
        return Relation(f"SELECT {items}\nFROM {union.sql}{tail}", [], rows)

    def _rescanned(self) -> Relation:
        """Run a join again for each of a few outer rows, on which either side may depend."""
        table = self.rng.choice(self.schema.tables)
        outer = self._name(f"(SELECT * FROM {table.name} WHERE id <= 4)", table)
        self.skips_rows = True
        serial = f"{self.aliases[-1]}.id"
        if self.chance(0.5):
            inner = self._select(0, outer=outer.columns)
            join = self.rng.choice(("JOIN", "LEFT JOIN"))
            fence = "" if inner.ordered else self.rng.choice(("", optional(" OFFSET 0")))
            lateral = f"{join} LATERAL ({inner.sql}{fence}) s ON true"
            sql = f"SELECT {serial}, s.* FROM {outer.sql}\n{lateral}"
            return Relation(sql, [], 4 * inner.rows)
        source = self._from(0, True, outer.columns)
        subquery = self.rng.choice(
            (
                f"(SELECT {self.aggregate(source.columns).sql}{source.sql})",
                f"(SELECT count(*) FROM (SELECT{source.sql} LIMIT 1030) s)",
                f"EXISTS (SELECT{source.sql})",
            )
        )
        return Relation(f"SELECT {serial}, {subquery}\nFROM {outer.sql}", [], 4)

    def _repeated(self) -> Relation:
        """Put a join on the inner side of a nested loop, where even a Gather is rescanned."""
        inner = self._select(0)
        self.skips_rows = True
        sql = f"SELECT * FROM (VALUES (1), (2), (3)) v (n) LEFT JOIN ({inner.sql}) s ON true"
        return Relation(sql, [], 3 * inner.rows)

    def _recursive(self) -> Relation:
        """Join to a worktable, which changes between rescans without any parameter's value."""
        work = self._name("r", Relation("", [Expr("n", INT4, 3, 1)], 1))
        n = work.columns[0].sql
        source = self._joins(self.rng.randrange(2), 0)
        key = self.pick(source.columns, lambda c: c.type.family == "integer") or work.columns[0]
        shown = f'left(md5(({self.rng.choice(source.columns).sql})::text), 1) COLLATE "default"'
        item = f"({source.sql})" if source.joined else source.sql
        step = (
            f"SELECT {n} + 1, {shown}\nFROM {work.sql} {self.rng.choice(('', 'LEFT '))}JOIN {item}"
            f" ON {key.sql} % 3 = {n}\nWHERE {n} < 3"
        )
        first = "SELECT 0, ''::text"
        sql = f"SELECT * FROM (WITH RECURSIVE r (n, s) AS ({first} UNION {step}) TABLE r) r"
        return Relation(sql, [], 50)


def _matches(a: Expr, b: Expr, right: Relation) -> float:
    return max(1, min(b.copies, right.rows), right.rows / 9 if b.skewed and a.skewed else 0)


def _where(tests: list[str]) -> str:
    return "\nWHERE " + " AND ".join(tests) if tests else ""


def _list(items: list[str], knobs: list[int]) -> str:
    return items[0] + "".join(optional(f", {s}", knob=k) for s, k in zip(items[1:], knobs[1:]))
