"""Random scalar expressions, predicates and aggregates whose value no plan can change."""

from __future__ import annotations

import math
from random import Random
from typing import Callable, Sequence

from .datatypes import NUMBERS, STRINGS, TYPES, WITH_MIN_MAX, Expr, Type, comparable
from .schema import Schema, constant
from .template import by_side, optional

Scope = Sequence[Expr]

BOOL, INT4, INT8, NUMERIC, FLOAT8, TEXT = (
    TYPES[name] for name in ("bool", "int4", "int8", "numeric", "float8", "text")
)
LIMITS = {"int2": 2**15 - 1, "int4": 2**31 - 1, "int8": 2**63 - 1}
COMPARISONS = ("=", "<>", "<>", "<", "<=", ">", ">", ">=", ">=")


class Expressions:
    """Expressions cannot raise an error, except while `risky` is set."""

    def __init__(self, rng: Random, schema: Schema) -> None:
        self.rng = rng
        self.schema = schema
        self.risky = False
        self.parameters: list[Expr] | None = None  # A list if constants may become $n.

    def chance(self, probability: float, feature: str = "") -> bool:
        return self.rng.random() < probability and (not feature or feature in self.schema.features)

    def pick(self, scope: Scope, wanted: Callable[[Expr], bool]) -> Expr | None:
        found = [expr for expr in scope if wanted(expr)]
        return self.rng.choice(found) if found else None

    def constant(self, type_: Type) -> str:
        if type_.extremes and not type_.wild and self.chance(0.1):
            sql = type_.extreme(self.rng.choice(type_.extremes))
        elif self.chance(0.02):
            sql = f"NULL::{type_.name}"
        else:
            step = self.rng.choice((1, self.schema.steps.get(type_.family, 1)))
            sql = constant(
                type_, self.rng.choice((0, 1, 1, 2, 3, 5, 8, 12, 20, 60, 500, -1)) * step
            )
        if self.parameters is not None and self.chance(0.6):
            self.parameters.append(Expr(sql, type_))
            return optional(f"${len(self.parameters)}", sql)
        return optional(f"(SELECT {sql})", sql) if self.chance(0.03) else sql

    def scalar(self, scope: Scope, depth: int = 2, column: Expr | None = None) -> Expr:
        """Return a column, or something computed from it."""
        column = column or self.rng.choice(scope)
        if depth == 0 or self.chance(0.25 if self.risky else 0.6):
            return column
        operand = self.scalar(scope, depth - 1, column)
        family = operand.type.family
        if family in NUMBERS and self.chance(0.75):
            result = self._number(scope, operand)
        elif family in STRINGS[:2] and self.chance(0.6):
            result = self._string(operand)
        elif family == "datetime" and self.chance(0.6):
            result = self._datetime(operand)
        else:
            result = self._any_type(scope, operand)
        if result.type.general != operand.type.general:
            return result
        return Expr(optional(result.sql, operand.sql), result.type, result.bound)

    def _any_type(self, scope: Scope, a: Expr) -> Expr:
        general = a.type.general
        b = self.pick(scope, lambda e: e.type.general == general and self.chance(0.5))
        b = b or Expr(self.constant(general), general)
        form = self.rng.randrange(8)
        if form == 0:
            return Expr(f"({self.predicate(scope, 0)})", BOOL)
        if form == 1 and self.chance(0.5, "functions"):
            return Expr(f"opaque({a.sql})", general, a.bound)
        if form == 2 and self.schema.variables and a.type.family == "integer":
            return self._lookup(a)
        if form == 3:
            return Expr(f"NULLIF({a.sql}, {b.sql})", general, a.bound)
        if form == 4:
            sql = f"CASE {a.sql} WHEN {self.constant(a.type)} THEN {b.sql} ELSE {a.sql} END"
        elif form == 5:
            otherwise = self.rng.choice(("", f" ELSE {b.sql}"))
            sql = f"CASE WHEN {self.predicate(scope, 0)} THEN {a.sql}{otherwise} END"
        else:
            function = self.rng.choice(("COALESCE", "COALESCE", "GREATEST", "LEAST"))
            sql = f"{function}({a.sql}, {b.sql})"
        return Expr(sql, general, max(a.bound, b.bound))

    def _lookup(self, key: Expr) -> Expr:
        variable = self.schema.variables[0]
        column = self.pick(variable.columns, lambda c: not c.type.collation)
        assert column
        general = column.type.general
        otherwise = self.rng.choice((f"NULL::{general.name}", constant(general, 3)))
        stock = (
            f"(SELECT CASE WHEN v.id IS NULL THEN {otherwise} ELSE v.{column.sql} END"
            f" FROM (SELECT) one LEFT JOIN {variable.name}_copy v ON v.id = {key.sql})"
        )
        # These types cast to text unasked, so they do not choose the polymorphic overload.
        if "⟪" in key.sql or general.name in ("name", "bpchar", '"char"'):
            return key
        ours = f"bhj.value('{variable.name}', {key.sql}, '{column.sql}', {otherwise})"
        return Expr(by_side(stock, ours), general)

    def _number(self, scope: Scope, a: Expr) -> Expr:
        rng, type_ = self.rng, a.type.general
        form = rng.randrange(10)
        if form == 0:
            targets = ["float8"] if type_.family == "float" else ["numeric", "float8"]
            targets += ["int8"] if type_.family == "integer" else []
            targets += ["int2", "int4", "int8", "numeric(6,1)"] if self.risky else []
            target = rng.choice(targets)
            return Expr(f"({a.sql})::{target}", TYPES.get(target, NUMERIC), a.bound)
        if type_.family == "float":
            if a.bound == math.inf and not self.risky:
                return Expr(f"(- {a.sql})", type_)
            c = self.pick(scope, lambda e: e.type.family == "float" and e.bound < math.inf) or a
            operator = rng.choice("+-*/" if self.risky else "+-*")
            wider = type_ if type_ == c.type.general else FLOAT8
            return Expr(f"({a.sql} {operator} {c.sql})", wider)
        if form == 1:
            return Expr(f"({a.sql} % {rng.choice((2, 7, 100))})", _wider(type_, INT4), 100)
        if form == 2 and type_ == NUMERIC:
            return Expr(f"round({a.sql}, {rng.randint(-1, 3)})", NUMERIC)

        exact = ("integer", "far", "numeric")
        b = self.pick(scope, lambda e: e.type.family in exact and self.chance(0.4))
        if b is None:
            n = rng.choice((0, 1, -1, 2, 100, 2**31 - 1) if self.risky else (1, -1, 2, 3, 100))
            b = Expr(constant(INT4, n), INT4, abs(n))
            b = Expr(rng.choice(("0.5", "1.00", "0.001")), NUMERIC, 1) if self.chance(0.2) else b
        wider = _wider(type_, b.type.general)
        if form == 3:
            quotient = f"({a.sql} {rng.choice('/%')} {b.sql})"
            if self.risky:
                return Expr(quotient, wider)
            return Expr(f"CASE WHEN {b.sql} > 0 THEN {quotient} END", wider)
        if form == 4 and (self.risky or a.bound < LIMITS.get(type_.name, math.inf)):
            return Expr(rng.choice(("(- {})", "abs({})")).format(a.sql), type_, a.bound)
        operator = rng.choice("+-*")
        bound = (a.bound + 1) * (b.bound + 1) if operator == "*" else a.bound + b.bound
        left = a.sql
        if not self.risky and bound > LIMITS.get(wider.name, math.inf):
            wider = INT8 if bound < LIMITS["int8"] else NUMERIC
            left = f"({left})::{wider.name}"
        return Expr(f"({left} {operator} {b.sql})", wider, bound)

    def _string(self, a: Expr) -> Expr:
        forms = [
            ("upper({})", TEXT),
            ("({} || 'x')", TEXT),
            ("substr({}, 1, 2)", TEXT),
            ("({})::varchar(3)::text", TEXT),
            ("({})::char(4)", TYPES["bpchar"]),
            ("length({})", INT4),
            ("octet_length({})", INT4),
        ]
        forms += [("substr({}, 2)::int4", INT4)] * 3 * self.risky
        sql, type_ = self.rng.choice(forms)
        return Expr(sql.format(a.sql), type_)

    def _datetime(self, a: Expr) -> Expr:
        timestamp = TYPES["timestamp"]
        forms = [
            ("({})::date", TYPES["date"]),
            ("({})::timestamp", timestamp),
            ("(({})::date + 30)", TYPES["date"]),
            ("(({})::timestamp - interval '1 mon')", timestamp),
            ("date_trunc('month', ({})::timestamp)", timestamp),
            ("extract(year FROM {})", NUMERIC),
        ]
        forms += [("(({})::date - date '2000-01-01')", INT4)] * 3 * self.risky
        sql, type_ = self.rng.choice(forms)
        return Expr(sql.format(a.sql), type_)

    def predicate(self, scope: Scope, depth: int = 2) -> str:
        rng = self.rng
        if depth and self.chance(0.3):
            a, b = self.predicate(scope, depth - 1), self.predicate(scope, depth - 1)
            if self.chance(0.3):
                test = rng.choice(("NOT ({})", "({}) IS NOT TRUE", "({}) IS NOT FALSE"))
                return optional(test.format(a), a)
            operator = rng.choice(("AND", "OR", "OR"))
            return optional(f"({a}{optional(f' {operator} {b}')})", b)

        left = self.scalar(scope, min(depth, 1))
        type_, form = left.type, rng.randrange(12)
        negation = rng.choice(("", "NOT ", "NOT "))
        if form == 0:
            return f"{left.sql} IS {rng.choice(('NOT ', negation))}NULL"
        if form == 1:
            values = ", ".join(self.constant(type_) for _ in range(rng.choice((1, 2, 3, 10))))
            return f"{left.sql} {negation}IN ({values})"
        if form == 2:
            ends = f"{self.constant(type_)} AND {self.constant(type_)}"
            return f"{left.sql} {negation}BETWEEN {rng.choice(('', 'SYMMETRIC '))}{ends}"
        if form <= 5 and type_.family in ("text", "char", "icu"):
            pattern = rng.choice(("k1%", "%1", "%2%", "k_", "K%"))
            return f"{left.sql} {negation}{rng.choice(('LIKE', 'ILIKE'))} '{pattern}'"
        if form <= 5 and type_.family == "bool":
            return f"{negation}{left.sql}"
        other = self.pick(scope, lambda e: comparable(e.type, type_) and e is not left) or left
        columns = form in (6, 7) and other is not left
        right = other.sql if columns else self.constant(rng.choice((type_, other.type)))
        operator = f"IS {negation}DISTINCT FROM" if self.chance(0.05) else rng.choice(COMPARISONS)
        sides = (right, left.sql) if self.chance(0.15) else (left.sql, right)
        return f" {operator} ".join(sides)

    def aggregate(self, scope: Scope) -> Expr:
        numbers = self.pick(scope, lambda e: e.type.family in NUMBERS and self.chance(0.5))
        argument = self.scalar(scope, column=numbers if self.chance(0.5) else None)
        call, type_, *around = self.rng.choice(self._aggregates_of(argument))
        conditions = [self.predicate(scope, 1)] if self.chance(0.2) else []
        sql = call.format(argument.sql, argument.canonical().sql)
        if call == "sum({0})" and argument.type.general.name == "float4":
            sql += f" FILTER (WHERE abs({argument.sql}) < 16)"  # Else it would round.
        elif conditions:
            sql += optional(f" FILTER (WHERE {conditions[0]})")
        result = Expr(around[0].format(sql) if around else sql, type_)
        return result.canonical() if call.startswith(("min", "max")) else result

    def _aggregates_of(self, a: Expr) -> list[tuple]:  # type: ignore[type-arg]
        """Return calls on {0} (or its canonical form {1}), their types, and any wrapping."""
        family, general = a.type.family, a.type.general
        calls: list[tuple] = [("count(*)", INT8), ("count({0})", INT8)]  # type: ignore[type-arg]
        calls += [("count(DISTINCT {0})", INT8)] * self.chance(0.4)
        rare = [
            ("string_agg(({0})::text, ',')", INT4, "length({})"),
            ("array_agg(({1})::text ORDER BY {0})", TEXT, "md5(({})::text)"),
            ("jsonb_agg({0})", INT4, "jsonb_array_length({})"),
            ("percentile_disc(0.5) WITHIN GROUP (ORDER BY {1})", a.canonical().type),
        ]
        rare += [("tally({0})", INT8)] * ("functions" in self.schema.features)
        if family in WITH_MIN_MAX:
            extreme = general if a.type.canonical else a.type
            calls += [("min({0})", extreme), ("max({0})", extreme)]
        if family in ("integer", "far", "numeric"):
            narrow = general.name in ("int2", "int4")
            calls += [("sum({0})", INT8 if narrow else NUMERIC), ("avg({0})", NUMERIC)] * 3
            rare += [(f"{name}({{0}})", NUMERIC) for name in ("stddev", "var_pop", "var_samp")]
            rare += [("sum(DISTINCT {1})", INT8 if narrow else NUMERIC)]
            rare += [("total({0})", NUMERIC)] * ("functions" in self.schema.features)
        if family in ("integer", "far"):
            rare += [(f"bit_{name}({{0}})", general) for name in ("and", "or", "xor")]
        if family == "float" and a.stored and a.bound < math.inf:
            calls += [("sum({0})", general), ("avg({0})", FLOAT8)] * 3
            rare += [("regr_count({0}, {0})", INT8), ("regr_avgx({0}, {0})", FLOAT8)]
        if family in ("interval", "money"):
            calls += [("sum({0})", general)] + [("avg({0})", general)] * (family == "interval")
        if family == "bool":
            calls += [(f"{name}({{0}})", BOOL) for name in ("bool_and", "bool_or", "every")]
        return rare if self.chance(0.12) else calls


def _wider(a: Type, b: Type) -> Type:
    return max(a, b, key=lambda t: LIMITS.get(t.name, math.inf))
