"""The evaluator's typed loops give core's value, or core's error, for every pair of edge values."""

import itertools

import bhjtest
from bhjtest import literal


def integers(bits):
    top = 2 ** (bits - 1)
    return [0, 1, -1, 7, -top, top - 1, 2 ** (bits // 2)]


SPECIAL = ["NaN", "Infinity", "-Infinity"]
STRINGS = ["", "a", "a ", "A", "abcd", "abcdefg", "abcdefgh", "abcdefgi", "é" * 40, "é" * 39 + "è"]
TIMES = ["2000-01-01", "1999-12-31 23:59:59.999999", "2000-01-01 00:00:00.000001"]
TIMES += ["4714-11-24 BC", "294276-12-31 23:59:59", "infinity", "-infinity"]
EDGES = {
    "int2": integers(16),
    "int4": integers(32),
    "int8": [*integers(64), 2**57 - 1, 2**57],
    "float4": ["0", "-0", "0.1", "-3", "16777217", "3.4e38", "1e-45", *SPECIAL],
    "float8": ["0", "-0", "0.1", "-3", "1.7e308", "5e-324", "1e200", *SPECIAL],
    "numeric": [
        *("0", "0.000", "1.5", "1.50", "-0.0001", "10000", "99999999.99999999", "1e-9", "1e-18"),
        *("1e-19", "1e14", "1e16", "-1e40", "1e100000", 2**57 - 1, 2**57, -(2**57), *SPECIAL),
    ],
    "date": ["2000-01-01", "1999-12-31", "4714-11-24 BC", "294276-12-31", "294277-01-01"]
    + ["5874897-12-31", "infinity", "-infinity"],
    "timestamp": TIMES,
    "timestamptz": TIMES,
    "time": ["00:00", "12:00", "24:00"],
    "bool": ["t", "f"],
    "oid": [0, 1, 2**31, 2**32 - 1],
    "uuid": ["0" * 32, "0" * 31 + "1", "1" + "0" * 31, "f" * 32],
    "text": STRINGS,
    "varchar": STRINGS,
    "bpchar": STRINGS,
    "bytea": ["", "\\x00", "\\x0000", "\\xff"],
}
INTS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")


def values_of(type_name):
    return [f"{literal(value)}::{type_name}" for value in (*EDGES[type_name], None)]


class Expressions(bhjtest.TestCase):
    setup_sql = "CREATE TABLE one AS SELECT 1 AS k; ANALYZE one;"

    def setUp(self):
        super().setUp()
        self.stock = self.connect(settings={"bhj.enable": "off"})
        for conn in (self.conn, self.stock):
            conn.set({"plan_cache_mode": "force_generic_plan", "jit": "off"})
        self.conn.set(bhjtest.MODES["serial"])

    def pairs(self, left, right=None):
        """Make a table of every a of one type with every b of another, and return its ids."""
        a, b = (",".join(values_of(t)) if t else "0" for t in (left, right))
        self.conn.execute(
            "DROP TABLE IF EXISTS pairs; CREATE TABLE pairs AS "
            "SELECT row_number() OVER ()::int AS id, 1 AS k, a, b "
            f"FROM unnest(ARRAY[{a}]) a, unnest(ARRAY[{b}]) b; ANALYZE pairs"
        )
        self.ids = [row[0] for row in self.conn.rows("SELECT id FROM pairs")]

    def outcome(self, conn, ids):
        try:
            return sorted(conn.rows(f"EXECUTE q('{{{','.join(ids)}}}')"))
        except bhjtest.SqlError as error:
            return f"{error.sqlstate}: {error.message}"

    def compare(self, query):
        """Rows that fail are compared one by one, and the others as a batch."""
        for conn in (self.stock, self.conn):
            conn.execute(f"DEALLOCATE ALL; PREPARE q(int[]) AS {query}")
        good = self.ids
        if isinstance(self.outcome(self.stock, good), str):
            outcomes = {id: self.outcome(self.stock, [id]) for id in self.ids}
            good = [id for id in self.ids if not isinstance(outcomes[id], str)]
            for id in set(self.ids) - set(good):
                self.assertEqual(self.outcome(self.conn, [id]), outcomes[id], (query, id))
        self.assertEqual(self.outcome(self.conn, good), self.outcome(self.stock, good), query)
        plan = bhjtest.explain(self.conn, "EXECUTE q('{}')", "")
        self.assertTrue(bhjtest.find_nodes(plan, "BatchAggregate"), query)

    def check(self, *expressions):
        """Group keys go through the evaluator, whereas output for a stock node does not."""
        self.compare(
            f"SELECT id, {', '.join(expressions)} FROM pairs JOIN one USING (k) "
            "WHERE id = ANY ($1) "
            f"GROUP BY {', '.join(str(n + 1) for n in range(len(expressions) + 1))}"
        )

    def check_each(self, *expressions):
        for expression in expressions:
            self.check(expression)

    def check_filter(self, condition):
        self.compare(
            "SELECT id FROM pairs JOIN one USING (k) "
            f"WHERE id = ANY ($1) AND {condition} GROUP BY id"
        )

    def test_integer_arithmetic(self):
        for left, right in itertools.product(INTS, INTS):
            self.pairs(left, right)
            self.check_each("a + b", "a - b", "a * b", "a / b", "a % b")

    def test_float_arithmetic(self):
        for left, right in itertools.product(FLOATS, FLOATS):
            self.pairs(left, right)
            self.check_each("a + b", "a - b", "a * b", "a / b")

    def test_numeric_arithmetic(self):
        self.pairs("numeric", "numeric")
        short = "SELECT id FROM pairs WHERE (a = b OR 1e100000 NOT IN (a, b)) IS NOT FALSE"
        self.ids = [row[0] for row in self.conn.rows(short)]
        self.check_each("a + b", "a - b", "a * b", "a * (1 - b) * (1 + b)", "-(a + 0.10)")
        self.check("CASE WHEN a < b THEN a ELSE b + 1 END", "coalesce(a, b, 0.00) + 1")

    def test_date_arithmetic(self):
        self.pairs("date", "int4")
        self.check_each("a + b", "a - b")
        self.pairs("date", "date")
        self.check("a - b")

    def test_casts_and_negation(self):
        numbers = (*INTS, *FLOATS, "numeric")
        for source in numbers:
            self.pairs(source)
            self.check_each("-a", *(f"a::{target}" for target in numbers))
        for source, expression in (("bool", "a::int"), ("timestamp", "a::date")):
            self.pairs(source)
            self.check(expression)

    def test_comparisons(self):
        dates = ("date", "timestamp", "timestamptz")
        mixed = (pair for kind in (INTS, FLOATS, dates) for pair in itertools.permutations(kind, 2))
        for left, right in (*zip(EDGES, EDGES), *mixed):
            self.pairs(left, right)
            self.check(*(f"a {operator} b" for operator in COMPARISONS))

    def test_filters_against_constants(self):
        for column, constant in (("int2", "int8"), ("int8", "int8"), ("date", "timestamp"),
                                 ("timestamp", "date"), ("bool", "bool")):  # fmt: skip
            self.pairs(column)
            for value, operator in itertools.product(values_of(constant), COMPARISONS):
                self.check_filter(f"a {operator} (SELECT {value})")

    def test_numerics_against_constants_with_many_places(self):
        near = ("1.5", "-0.0001", "0", "10000", "99999999.99999999", "1e16")
        offsets = ("-1e-30", "-1e-12", "0e-12", "0e-30", "1e-12", "1e-30")
        constants = [f"{value} + {offset}" for value in near for offset in offsets]
        self.pairs("numeric")
        for kept in ("true", "scale(a) < 19 AND abs(a) < 1e9", "scale(a) < 5 AND abs(a) < 1e9"):
            self.ids = [row[0] for row in self.conn.rows(f"SELECT id FROM pairs WHERE {kept}")]
            for constant in (*constants, *values_of("numeric")):
                tests = [f"a {operator} (SELECT {constant})" for operator in COMPARISONS]
                self.check(*tests, f"{constant} < a")

    def test_in_lists(self):
        for name in EDGES:
            self.pairs(name)
            *values, null = values_of(name)
            lists = (values[::2], [values[0], null], values[1:] * 17, [])
            arrays = [f"ARRAY[{', '.join(items)}]::{name}[]" for items in lists]
            arrays += [f"(SELECT {arrays[0]})::{name}[]", f"(SELECT NULL::{name}[])::{name}[]"]
            tests = ("= ANY", "<> ALL", "< ANY", "= ALL")
            self.check(*(f"a {test} ({array})" for test in tests for array in arrays))

    def test_three_valued_logic(self):
        self.pairs("bool", "bool")
        tests = itertools.product(("IS", "IS NOT"), ("TRUE", "FALSE", "UNKNOWN", "NULL"))
        self.check("a AND b", "a OR b", "NOT a", "a OR NOT b AND id > 4", "a IS DISTINCT FROM b")
        self.check(*(f"(a OR b) {test} {what}" for test, what in tests))
        self.check_filter("(a OR b) IS NOT FALSE")

    def test_guards_keep_rows_from_what_would_fail(self):
        self.pairs("int4", "int4")
        self.check_each(
            "CASE WHEN b = 0 THEN NULL WHEN b = -1 THEN 0 ELSE a / b END",
            "CASE b WHEN 0 THEN -1 WHEN 1 THEN a END",
            "CASE b::text::name WHEN '0' THEN 0 ELSE 1 / b END",
            "CASE WHEN id < 0 THEN 1 / (SELECT 0) ELSE a END",
            "coalesce(nullif(a, 1), 1 / b)",
            "b = 0 OR a % b = 1",
            "b <> 0 AND a % b = 1",
        )

    def test_calls_and_what_core_evaluates(self):
        self.pairs("text", "int2")
        self.check("upper(a) || b", "concat(a, b)", "a LIKE 'ab%'", "greatest(length(a), b)")
        self.check("ROW(a, b) IS NULL", "ARRAY[b, id]", "(SELECT k + b FROM one)")
        self.check_each("substr(a, 1, b)", " + ".join(["b::int"] * 150))

    def test_like(self):
        patterns = (
            "",
            "%",
            "%%",
            "a",
            "a%",
            "%a",
            "a%a",
            "%b%%d%",
            "%bd%",
            "a%c%g",
            "%éè",
            "%éé%è",
        )
        patterns += ("a_", "a\\ ", "abcd%abcd", "%cd%cd%")
        for type_name in ("text", "bpchar"):
            self.pairs(type_name)
            self.check(*(f"a {op} '{p}'" for p in patterns for op in ("LIKE", "NOT LIKE")))
            self.check(*(f"a || a LIKE '{p}'" for p in patterns))

    def test_case_with_a_converted_subject(self):
        self.pairs("int4", "numeric")
        self.check("CASE a WHEN b THEN 1 WHEN 7.0 THEN 2 ELSE 3 END")

    def test_calls_that_give_null_or_expanded_values(self):
        self.pairs("text", "int2")
        self.check("substring(a, 'b+')", "array_append(ARRAY[b], b)", "array_position(ARRAY[7], b)")


class Codes(bhjtest.TestCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || nullif(g % 7, 0) AS label, g % 5 AS small
            FROM generate_series(1, 100) g;
        INSERT INTO dim VALUES (-1, 'never joined', 1);
        CREATE TABLE fact AS SELECT g AS id, g % 110 AS k FROM generate_series(1, 5000) g;
        ANALYZE;
        CREATE FUNCTION noisy(value anyelement) RETURNS text LANGUAGE plpgsql STABLE AS $$
        BEGIN
            RAISE NOTICE '%', value;
            RETURN coalesce(value::text, 'none');
        END $$;
    """

    def test_once_for_each_value_that_a_row_has(self):
        self.conn.set(bhjtest.MODES["serial"])
        labels = ["<NULL>", *(f"v{n}" for n in range(1, 7))]
        join = "FROM fact f LEFT JOIN dim d USING (k)"
        for query, seen in (
            (f"SELECT noisy(label), count(*) {join} GROUP BY 1", labels),
            (f"SELECT max(noisy(label)) {join}", labels),
            (f"SELECT count(*) {join} WHERE noisy(label) <> 'v1'", labels),
            (f"SELECT max(noisy(small)) {join} WHERE f.k IN (1, 2, 6)", ["1", "2"]),
        ):
            with self.subTest(query):
                self.assert_same_as_stock(query)
                self.assertEqual(sorted(n.message for n in self.conn.execute(query).notices), seen)

    def test_forgotten_when_a_parameter_changes(self):
        self.conn.set(bhjtest.MODES["serial"])
        self.assert_same_as_stock(
            "SELECT (SELECT max(label || n) FROM fact LEFT JOIN dim USING (k)) "
            "FROM generate_series(1, 3) n"
        )
