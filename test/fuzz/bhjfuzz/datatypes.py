"""The column types, how values of each are made, and typed expressions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from bhjtest import literal


@dataclass(frozen=True)
class Type:
    name: str
    family: str  # Types of one family compare with each other.
    make: str = "{0}"  # A value for each integer; in one family, mostly equal ones.
    extremes: tuple[str, ...] = ()
    base: str = ""  # The type without its modifier or domain.
    distinct: float = math.inf
    wild: bool = False  # Arithmetic on its extremes overflows.
    canonical: tuple[str, str] | None = None  # Makes equal values identical: the SQL, its type.
    collation: str = ""

    @property
    def declaration(self) -> str:
        return self.name + (f" COLLATE {self.collation}" if self.collation else "")

    @property
    def general(self) -> Type:
        """The type of a CASE or a UNION over this one."""
        return TYPES[self.base] if self.base else self

    def value(self, integer: object) -> str:
        return f"({self.make.format(integer)})::{self.name}"

    def extreme(self, text: str) -> str:
        return f"{literal(text)}::{self.name}"


@dataclass(frozen=True)
class Expr:
    sql: str
    type: Type
    bound: float = math.inf  # Of its absolute value, NaN and infinity apart.
    copies: float = math.inf  # About how many rows of its relation share a value.
    skewed: bool = False
    stored: bool = False  # A table's column, whose floats add up exactly in any order.

    def canonical(self) -> Expr:
        """Hide which of several equal values this is, since plans may differ in that."""
        if not self.type.canonical:
            return self
        sql, name = self.type.canonical
        return Expr(sql.format(self.sql), TYPES[name], self.bound, self.copies, self.skewed)


def _integer(name: str, bits: int, make: str = "{0}", base: str = "") -> Type:
    top = 2 ** (bits - 1)
    extremes = tuple(map(str, (-top, 1 - top, -1, 0, top - 2, top - 1)))
    return Type(name, "integer", make, extremes, base, wild=True)


def _decimal(precision: int, scale: int, name: str = "") -> Type:
    top = f"{'9' * (precision - scale)}.{'9' * scale}"
    extremes = (top, f"-{top}", "0", f"1e-{scale}", "NaN")
    make = "{0} * 0.25" if scale else "{0}"
    return Type(name or f"numeric({precision},{scale})", "numeric", make, extremes, "numeric")


_FLOATS = ("NaN", "-NaN", "Infinity", "-Infinity", "-0", "0")
_FLOAT = ("({}::float8 + 0)", "float8")
_WORD = "'k' || {0}"
_WORDS = ("", " ", "k1 ", "K1", "é", "ß漢字", "%_", "it's", "a\\b")
_LONG_WORD = "CASE WHEN {0} % 3 = 0 THEN 'k' || {0} ELSE rpad('k' || {0}, 130, '.') END"
_TOASTED = (
    "CASE {0} % 61 WHEN 1 THEN repeat('k' || {0}, 1500)"
    " WHEN 2 THEN noise(({0})::int8) ELSE 'k' || {0} END"
)
_DAY = "date '1999-12-20' + ({0})::int"
_TIMES = ("infinity", "-infinity", "4000-01-01 BC", "200000-01-01", "2000-01-01 00:00:00.000001")

_ALL = (
    _integer("int2", 16, "{0} % 32003"),
    _integer("int4", 32),
    _integer("int8", 64),
    _integer("quantity", 32, base="int4"),
    Type("int8", "far", "{0} * 4294967296", _integer("", 64).extremes, "int8", wild=True),
    Type(
        "numeric",
        "numeric",
        "round({0} * 0.25, 2 + g % 3)",
        ("NaN", "Infinity", "-Infinity", "0.000", "0", "1", "1.0", "1e-30", "-1e37", str(2**63)),
        canonical=("trim_scale({})", "trimmed"),
    ),
    *(_decimal(*size) for size in ((12, 2), (9, 0), (18, 4), (19, 2), (38, 10))),
    _decimal(15, 2, "price"),
    Type("float4", "float", "{0} * 0.25", _FLOATS, canonical=_FLOAT),
    Type("float8", "float", "{0} * 0.25", _FLOATS, canonical=_FLOAT),
    Type("float8", "float", "{0} * 0.25", ("1e308", "-1e308", "5e-324", "0.1"), "float8",
         wild=True, canonical=_FLOAT),
    Type("text", "text", _WORD, _WORDS),
    Type("text", "text", _LONG_WORD, _WORDS, "text"),
    Type("text", "text", _TOASTED, _WORDS, "text"),
    Type("varchar(12)", "text", _WORD, _WORDS, "text"),
    Type("label", "text", _WORD, _WORDS, "text"),
    Type("text", "posix", _WORD, _WORDS, collation='"POSIX"'),
    Type("text", "icu", _WORD, _WORDS, collation='"und-x-icu"'),
    Type("text", "caseless", "CASE g % 2 WHEN 0 THEN 'k' ELSE 'K' END || {0}", ("", "A", "a"),
         canonical=('lower({} COLLATE "POSIX")', "posix"), collation="caseless"),
    Type("bpchar", "char", "'k' || {0} || repeat(' ', g % 3)", _WORDS,
         canonical=("{}::text", "text")),
    Type("char(10)", "char", _WORD, _WORDS, "bpchar"),
    Type("char(25)", "char", _WORD, _WORDS, "bpchar"),
    Type("name", "name", _WORD, _WORDS),
    Type("date", "datetime", _DAY, _TIMES),
    Type("timestamp", "datetime", _DAY, _TIMES),
    Type("timestamptz", "datetime", _DAY, _TIMES),
    Type("time", "time", "time '0:00' + {0} * interval '1 s'", ("24:00", "0:00")),
    Type("interval", "interval",
         "{0} * CASE g % 2 WHEN 0 THEN interval '1 day' ELSE interval '24 h' END",
         ("1 mon", "30 days", "720 h", "0", "-1 day 24 h", "1 us"),
         canonical=("justify_interval({})", "justified")),
    Type("uuid", "uuid", "md5(({0})::text)", ("0" * 32, "f" * 32, "0" * 31 + "1")),
    Type("bool", "bool", "{0} % 2 = 0", distinct=2),
    Type("mood", "enum", "(enum_range(NULL::mood))[1 + abs({0}) % 5]", distinct=5),
    Type("bytea", "bytea", "int8send(({0})::int8)", ("", "\\x00", "\\x0000", "\\xff")),
    Type("int4[]", "array", "ARRAY[{0}, {0} % 3]", ("{}", "{NULL}", "[0:1]={1,1}", "{{1},{1}}")),
    Type("numeric[]", "decimals", "ARRAY[round({0}, g % 3)]", ("{NaN}", "{NULL}"),
         canonical=("trim_scale(({})[1])", "trimmed")),
    Type("jsonb", "jsonb", "jsonb_build_object('k', {0})", ("null", "{}", "[]", '""')),
    Type("inet", "inet", "inet '10.0.0.0' + {0}", ("::", "10.0.0.1/8", "0.0.0.0/0")),
    Type("oid", "oid", "abs({0})", ("0", "2147483648", "4294967295")),
    Type('"char"', "byte", "(abs({0}) % 90 + 33)::int", ("", "\\377"), distinct=90),
    Type("int8range", "range", "int8range({0}, {0} + 2)", ("empty", "(,)")),
    Type("pair", "record", "ROW({0}, 'k' || {0} % 2)", ("(,)", "(1,)")),
    Type("money", "money", "({0})::numeric"),  # Not hashable.
)  # fmt: skip

FAMILIES: dict[str, list[Type]] = {}
for _type in _ALL:
    FAMILIES.setdefault(_type.family, []).append(_type)

TYPES = {t.family if t.collation else t.name: t for t in _ALL if not t.base}
TYPES["trimmed"] = Type("numeric", "numeric", "{0} * 0.25", base="numeric")
TYPES["justified"] = Type("interval", "interval", "{0} * interval '1 day'", base="interval")

COMMON_FAMILIES = ("integer", "numeric", "text", "char", "datetime", "float")
NUMBERS = ("integer", "far", "numeric", "float")
STRINGS = ("text", "char", "posix", "icu", "caseless", "name")
WITH_MIN_MAX = (*NUMBERS, *STRINGS[:-1], "datetime", "time", "interval", "enum", "array", "money")

DEFINITIONS = {
    "quantity": "CREATE DOMAIN quantity AS int4",
    "price": "CREATE DOMAIN price AS numeric(15,2)",
    "label": "CREATE DOMAIN label AS text CHECK (VALUE <> 'forbidden')",
    "mood": "CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad', 'calm', 'angry')",
    "pair": "CREATE TYPE pair AS (n int8, s text)",
    "caseless": "CREATE COLLATION caseless"
    " (provider = icu, locale = '@colStrength=secondary', deterministic = false)",
    "noise": "CREATE FUNCTION noise(int8) RETURNS text IMMUTABLE LANGUAGE sql"
    " AS $$ SELECT string_agg(md5(($1 + i)::text), '') FROM generate_series(1, 90) i $$",
    "opaque": "CREATE FUNCTION opaque(anyelement) RETURNS anyelement STABLE PARALLEL SAFE"
    " LANGUAGE plpgsql AS $$ BEGIN RETURN $1; END $$",
    "leader_only": "CREATE FUNCTION leader_only(anyelement) RETURNS anyelement STABLE"
    " PARALLEL RESTRICTED LANGUAGE plpgsql AS $$ BEGIN RETURN $1; END $$",
    "total": "CREATE AGGREGATE total(numeric)"
    " (sfunc = numeric_add, combinefunc = numeric_add, stype = numeric, parallel = safe)",
    "tally": 'CREATE AGGREGATE tally("any") (sfunc = int8inc_any, stype = int8, initcond = 7)',
}


def comparable(a: Type, b: Type) -> bool:
    """Is there an equality operator, perhaps after a cast, and one collation for it?"""
    families = {a.family, b.family}
    return (
        len(families) == 1
        or families <= set(NUMBERS)
        or ("text" in families and families <= set(STRINGS))
    )
