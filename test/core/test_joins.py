"""Join types, keys, table layouts, key filters, deforming and rescans."""

from bhjtest import find_nodes
from forced import ForcedCase

SHAPES = (
    "SELECT p.id, b.id, b.key FROM probe p JOIN build b ON {on}",
    "SELECT p.id, b.id, b.key FROM probe p LEFT JOIN build b ON {on}",
    "SELECT p.id FROM probe p WHERE EXISTS (SELECT FROM build b WHERE {on})",
    "SELECT p.id FROM probe p WHERE NOT EXISTS (SELECT FROM build b WHERE {on})",
)

# The key as an expression of n, and the layout that 0 .. 39 get.
KEYS = {
    "n::int2 - 20::int2": "direct array",
    "n * 3 - 50": "bitmap",
    "n::int8 + 9223372036854775700": "direct array",
    "(n - 30) * 300000000000000000": "hash",
    "(n::int8 + 2147483630)::oid": "hash",
    "n % 2 = 0": "direct array",
    '(n * 4 - 120)::"char"': "bitmap",
    "(enum_range(NULL::mood))[n % 3 + 1]": "bitmap",
    "date '1999-12-20' + n": "direct array",
    "time '00:00' + n * interval '1 s'": "hash",
    "timestamp '1999-12-20' + n * interval '1 day'": "hash",
    "to_timestamp(n)": "hash",
    "md5(n::text)::uuid": "hash",
    "repeat('x', n * 2) || n": "hash",
    "repeat(md5(n::text), n * 400)": "hash",
    "(n / 2 || repeat(' ', n % 2))::bpchar": "hash",
    "n::text::varchar": "hash",
    "n::text::name": "hash",
    "int4send(n)": "hash",
    "round(n / 2 * 1.0, n % 3)": "hash",
    "n::float8 / 4": "hash",
    "make_interval(days => n / 2 * (n % 2), hours => n / 2 * 24 * (1 - n % 2))": "hash",
    "'10.0.0.0'::inet + n": "hash",
    "jsonb_build_object('n', n)": "hash",
    "ARRAY[n, NULL]": "hash",
    "int4range(0, n)": "hash",
    "ROW(n, 'x')::pair": "hash",
    "n::positive": "direct array",
}


class Keys(ForcedCase):
    setup_sql = """
        CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
        CREATE TYPE pair AS (n int, t text);
        CREATE DOMAIN positive AS int CHECK (VALUE >= 0);
    """

    def load(self, probe_key, build_key, build_rows):
        self.conn.execute("DROP TABLE IF EXISTS probe, build")
        for table, key, rows, keys in (
            ("probe", probe_key, 130, 60),
            ("build", build_key, build_rows, 40),
        ):
            self.conn.execute(
                f"CREATE TABLE {table} WITH (parallel_workers = 2) AS SELECT id, n, {key} AS key "
                f"FROM (SELECT g AS id, g % {keys} AS n FROM generate_series(1, {rows}) g) s;"
                f"INSERT INTO {table} (id) VALUES (0); ANALYZE {table}"
            )

    def check(self, on, layout):
        for shape in SHAPES:
            for extra in ("", " AND (p.id + b.id) % 3 > 0"):
                plan = self.assert_same_as_stock(shape.format(on=on + extra))
                if "LEFT" in shape and layout:
                    (exchange,) = find_nodes(plan, "BroadcastExchange")
                    self.assertEqual(exchange["Table Layout"], layout)

    def test_each_type_unique_and_repeated(self):
        self.mode("serial")
        for key, layout in KEYS.items():
            for rows in (40, 100):
                with self.subTest(key=key, rows=rows):
                    self.load(key, key, rows)
                    self.check("p.key = b.key", None if "mood" in key else layout)

    def test_each_layout_in_shared_memory(self):
        self.mode("no leader")
        for key in ("n::int2 - 20::int2", "n * 3 - 50", "n::text::varchar"):
            self.load(key, key, 100)
            self.check("p.key = b.key", KEYS[key])

    def test_two_types(self):
        self.mode("serial")
        for left, right in (
            ("(n - 20)::int2", "(n - 20) * 65537::int8"),
            ("n + 4294967296 * (n % 2)", "n"),
            ("n::float4 / 10::float4", "n::float8 / 10"),
            ("n::text", "n::text::name"),
            ("n::text::char(4)", "n::text::varchar"),
        ):
            for probe_key, build_key in ((left, right), (right, left)):
                with self.subTest(probe=probe_key, build=build_key):
                    self.load(probe_key, build_key, 100)
                    self.check("p.key = b.key", None)

    def test_operators_that_are_no_keys(self):
        """One lacks a commutator, one is not strict, and one cannot compare two build keys."""
        self.conn.execute(
            """BEGIN;
            CREATE FUNCTION same(int, text) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql
                AS 'BEGIN RETURN $1::text = $2; END';
            CREATE FUNCTION same(text, int) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql
                AS 'BEGIN RETURN $1 = $2::text; END';
            CREATE FUNCTION same(int, int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
                AS 'BEGIN RETURN $1 IS NOT DISTINCT FROM $2; END';
            CREATE FUNCTION hash_digits(int) RETURNS int IMMUTABLE STRICT RETURN hashtext($1::text);
            CREATE OPERATOR === (leftarg = int, rightarg = text, function = same, hashes);
            CREATE OPERATOR ==~ (leftarg = text, rightarg = int, function = same, hashes);
            CREATE OPERATOR === (leftarg = int, rightarg = int, function = same, hashes,
                commutator = ===);
            CREATE OPERATOR FAMILY digits USING hash;
            ALTER OPERATOR FAMILY digits USING hash ADD OPERATOR 1 === (int, text),
                OPERATOR 1 ==~ (text, int), OPERATOR 1 === (int, int),
                FUNCTION 1 hash_digits(int), FUNCTION 1 hashtext(text)"""
        )
        self.load("nullif(n, 3)", "nullif(n, 5)", 40)
        # Core's hash join fails if it has to turn such an operator around.
        self.mode("serial", {"enable_hashjoin": "off"})
        for test in ("p.key === b.key::text", "b.key::text ==~ p.key", "p.key === b.key"):
            plan = self.assert_same_as_stock(SHAPES[1].format(on=f"p.n / 9 = b.n / 9 AND {test}"))
            (join,) = find_nodes(plan)
            self.assertIn("==", join["Join Filter"], test)

    def test_equality_that_is_polymorphic_or_gives_null(self):
        self.load("ARRAY[n % 5, nullif(n % 3, 0)]", "ARRAY[n % 7, nullif(n % 2, 0)]", 40)
        self.mode("serial")
        for type_name, test in (
            ("anyarray", "$1 = $2"),
            ("int[]", "$1[1] + $1[2] * 9 = $2[1] + $2[2] * 9"),
        ):
            with self.subTest(type_name):
                self.conn.execute(
                    f"""CREATE FUNCTION alike({type_name}, {type_name}) RETURNS bool
                        IMMUTABLE STRICT LANGUAGE plpgsql AS 'BEGIN RETURN {test}; END';
                    CREATE OPERATOR ==# (leftarg = {type_name}, rightarg = {type_name},
                        function = alike, hashes, commutator = ==#);
                    CREATE OPERATOR FAMILY alike USING hash;
                    ALTER OPERATOR FAMILY alike USING hash
                        ADD OPERATOR 1 ==# ({type_name}, {type_name}),
                        FUNCTION 1 ({type_name}, {type_name}) hash_array(anyarray)"""
                )
                try:
                    for shape in SHAPES[:2]:
                        self.assert_same_as_stock(shape.format(on="p.key ==# b.key"))
                finally:
                    self.conn.execute(
                        "DROP OPERATOR FAMILY alike USING hash; DROP FUNCTION alike CASCADE"
                    )

    def test_several_columns_and_expressions(self):
        self.mode("serial")
        self.load("'k' || n % 7", "'k' || n % 5", 100)
        self.check("p.n / 8 = b.n / 8 AND p.n % 8 = b.n % 8", "direct array")
        self.check("p.n = b.n AND p.id = b.id", "bitmap")
        self.check("p.n = b.n AND p.key = b.key", "hash")
        self.check("upper(p.key) = upper(b.key) AND p.n::numeric = b.n", "hash")

    def test_build_columns_change_form_while_collected(self):
        """Codes widen, nulls come first or late, and a dictionary overflows."""
        self.conn.execute(
            """
            CREATE TABLE growing AS SELECT g AS k, (g - 9::int8) * g * g * (g % 3 - 1) AS wide,
                CASE WHEN g > 3000 THEN -g END AS late,
                CASE WHEN g < 60000 THEN 'v' || g % 9 END AS early,
                CASE WHEN g % 50 > 0 THEN g::text END AS many, NULL::text AS never
            FROM generate_series(1, 70000) g; ANALYZE growing"""
        )
        for mode in ("serial", "parallel"):
            self.mode(mode)
            self.assert_same_as_stock(
                "SELECT sum(hashtext(concat_ws('|', k, b.wide, b.late, b.early, b.many, b.never))) "
                "FROM growing a LEFT JOIN growing b USING (k)"
            )


class Scans(ForcedCase):
    setup_sql = """
        CREATE TABLE fact AS SELECT g AS id, g % 100 AS a, g % 10 AS b
            FROM generate_series(1, 100000) g;
        CREATE TABLE few AS SELECT g AS k, g * 2 AS v FROM generate_series(1, 5) g;
        CREATE TABLE most AS SELECT g AS k, g * 2 AS v FROM generate_series(1, 99) g;
        CREATE TABLE parts (id int, a int) PARTITION BY RANGE (id);
        CREATE TABLE parts_1 PARTITION OF parts FOR VALUES FROM (0) TO (5000);
        CREATE TABLE parts_2 (gone text, a int, id int);
        ALTER TABLE parts_2 DROP gone;
        ALTER TABLE parts ATTACH PARTITION parts_2 DEFAULT;
        INSERT INTO parts SELECT id, a FROM fact WHERE id <= 20000;

        CREATE TABLE mixed (flag bool, gone1 int8, t1 text, small int2, u uuid, gone2 text,
            c "char", big int8, n name, t2 text, r float4, t timetz, m macaddr, x numeric, k int);
        INSERT INTO mixed SELECT g % 2 = 0, g, repeat('x', g % 200), g, md5(g::text)::uuid, g, 'c',
            -g, g, repeat('y', g % 3 * g), g, '01:02+03', '08:00:2b:01:02:03', g / 7.0, g % 100
            FROM generate_series(1, 1500) g;
        INSERT INTO mixed SELECT nullif(flag, k % 3 = 0), nullif(gone1 % 2, 0),
            CASE WHEN k % 4 > 0 THEN t1 END, nullif(small % 5, 0), CASE WHEN k % 6 > 0 THEN u END,
            nullif(k % 2, 0), CASE WHEN k % 7 > 0 THEN c END, nullif(big % 3, 0), n,
            CASE WHEN k % 5 > 0 THEN t2 END, nullif(k % 8, 0), t, CASE WHEN k % 9 > 0 THEN m END,
            x, k FROM mixed;
        ALTER TABLE mixed DROP gone1, DROP gone2, ADD added int2 DEFAULT -7, ADD blank text,
            ADD note text DEFAULT 'old';
        UPDATE mixed SET added = nullif(k % 3, 0), blank = 'new' WHERE k % 11 = 0;
        ANALYZE;
    """

    def setUp(self):
        super().setUp()
        self.mode("serial", {"join_collapse_limit": 1})

    def removed_by_keys(self, query, table="fact"):
        scans = find_nodes(self.assert_same_as_stock(query), "BatchScan")
        return sum(
            scan.get("Rows Removed by Key Filter", 0)
            for scan in scans
            if scan["Relation Name"].startswith(table)
        )

    def test_key_filter_reaches_the_scan(self):
        for query, table, dropped in (
            ("fact JOIN few ON k = a", "fact", 95000),
            ("fact WHERE EXISTS (SELECT FROM few WHERE k = a AND v > b)", "fact", 95000),
            ("fact LEFT JOIN most m ON m.k = b JOIN few ON few.k = a AND few.v <> coalesce(m.v, 0)",
             "fact", 95000),
            ("parts JOIN few ON k = a", "parts", 19000),
        ):  # fmt: skip
            with self.subTest(query):
                removed = self.removed_by_keys(f"SELECT sum(id) FROM {query}", table)
                self.assertTrue(dropped * 0.95 < removed <= dropped, removed)

    def test_no_key_filter_where_unmatched_rows_count(self):
        for query in (
            "SELECT sum(id), sum(v) FROM fact LEFT JOIN few ON k = a",
            "SELECT sum(id) FROM fact WHERE NOT EXISTS (SELECT FROM few WHERE k = a)",
        ):
            self.assertEqual(self.removed_by_keys(query), 0)

    def test_key_filter_that_removes_little_is_dropped(self):
        self.assertLess(self.removed_by_keys("SELECT sum(id) FROM fact JOIN most ON k = a"), 500)

    def test_filters_are_ordered_by_what_they_remove(self):
        query = "SELECT sum(id) FROM fact JOIN few ON k = a WHERE b < 8"
        self.assertGreater(self.removed_by_keys(query), 90000)

    def test_filter_without_a_collation_keeps_its_place(self):
        self.conn.execute(
            """CREATE TABLE clash (k int, a text COLLATE "C", b text COLLATE "POSIX");
            INSERT INTO clash VALUES (1, 'a', 'b');
            CREATE FUNCTION never(int) RETURNS bool IMMUTABLE COST 0.1 LANGUAGE plpgsql
                AS 'BEGIN RETURN false; END'"""
        )
        for test in ("a < b", "a = b", "a ^@ b"):
            self.assert_same_as_stock(
                f"SELECT v FROM clash LEFT JOIN few USING (k) WHERE never(k) AND {test}",
                "BatchScan",
            )

    def test_deforming_in_any_order(self):
        columns = self.conn.execute("SELECT * FROM mixed LIMIT 0").columns
        for shown in (columns, columns[::-1], *([column] for column in columns)):
            for condition in ("true", "t2 <> '' AND big < 0"):
                self.assert_same_as_stock(
                    f"SELECT {', '.join(f'md5(m.{c}::text)' for c in shown)} "
                    f"FROM mixed m JOIN few USING (k) WHERE {condition}",
                    "BatchScan",
                )

    def test_system_columns_and_whole_rows(self):
        self.assert_same_as_stock(
            "SELECT p.ctid, p.tableoid, p, few FROM parts p JOIN few ON k = a"
        )

    def test_large_values_after_small_ones(self):
        self.conn.execute(
            """
            CREATE TABLE documents AS SELECT g AS id, 1 AS k,
                repeat('abcdefgh', CASE WHEN g > 4000 THEN 65536 ELSE 1 END) AS body
            FROM generate_series(1, 4100) g;
            CREATE FUNCTION batch_memory(int) RETURNS int8 STABLE LANGUAGE sql AS $$
                SELECT sum(total_bytes) FROM pg_backend_memory_contexts
                WHERE name = 'bhj batch' $$"""
        )
        used = self.conn.value(
            "SELECT max(length(body || v) * 0 + batch_memory(id)) FILTER (WHERE id > 4000) "
            "FROM documents LEFT JOIN few USING (k)"
        )
        self.assertTrue(2**19 < int(used) < 2**24, used)

    def test_few_buffers_are_pinned(self):
        self.conn.execute("SET temp_buffers = 100; CREATE TEMP TABLE local AS TABLE mixed")
        self.conn.execute("BEGIN")
        for n in range(20):
            self.conn.execute(
                f"DECLARE c{n} CURSOR FOR SELECT * FROM local LEFT JOIN few USING (k)"
            )
            self.assertEqual(self.conn.execute(f"MOVE {n * 120 + 1} c{n}").status[:4], "MOVE")


class Rescans(ForcedCase):
    setup_sql = """
        CREATE TABLE fact AS SELECT g AS id, g % 50 AS k FROM generate_series(1, 5000) g;
        CREATE TABLE dim AS SELECT g % 40 AS k, g AS v FROM generate_series(1, 80) g;
        ANALYZE;
    """
    JOIN = "fact f LEFT JOIN dim d ON d.k = f.k"

    def builds(self, query):
        """How often the build side was read."""
        (exchange,) = find_nodes(self.assert_same_as_stock(query), "BroadcastExchange")
        return exchange["Plans"][0]["Actual Loops"]

    def test_table_is_kept_unless_its_parameter_changes(self):
        self.mode("serial")
        for condition, builds in (("WHERE id > n", 1), ("AND v + id > n", 1), ("AND v > n", 3)):
            for output in ("sum(v)", "v + id"):
                query = f"SELECT {output} FROM {self.JOIN} {condition} ORDER BY 1 LIMIT 1"
                query = f"SELECT ({query}) FROM generate_series(10, 30, 10) n"
                self.assertEqual(self.builds(query), builds, query)

    def test_in_the_middle_of_a_batch(self):
        self.mode("serial")
        self.assert_same_as_stock(
            f"SELECT EXISTS (SELECT FROM {self.JOIN} "
            "WHERE id > n AND coalesce(v, id) % n = 4 OFFSET 0) FROM generate_series(1, 9) n"
        )

    def test_recursive_query_as_either_side(self):
        self.mode("serial")
        for build in ("r", "dim"):
            self.assert_same_as_stock(
                f"/*+ BROADCAST({build}) */ WITH RECURSIVE r (n) AS "
                "(SELECT 1 UNION SELECT n + v % 3 FROM r JOIN dim ON k = n) TABLE r"
            )

    def test_gather(self):
        total, three = f"SELECT sum(v) FROM {self.JOIN}", "(VALUES (9), (30), (9)) three (n)"
        for mode in ("parallel", "no leader"):
            self.mode(mode, {"enable_material": "off"})
            for query in (
                f"SELECT * FROM {three} LEFT JOIN ({total}) s ON true",
                f"SELECT ({total} AND v > (SELECT n)) FROM {three}",
                f"SELECT ({total} AND v > n) FROM {three}",
            ):
                plan = self.assert_same_as_stock(query)
                self.assertEqual(
                    [n["Actual Loops"] for n in find_nodes(plan, "Gather")], [3], query
                )

    def test_memory_does_not_grow(self):
        self.mode("serial")
        self.conn.execute(
            "BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT (SELECT max(v::text || n) "
            f"FROM {self.JOIN} AND v > n % 9 WHERE id < 50 GROUP BY d.k LIMIT 1) "
            "FROM (SELECT generate_series(1, 700) AS n) s"
        )
        sizes = []
        for _ in range(2):
            self.conn.execute("MOVE 300 c")
            sizes.append(int(self.conn.value(
                "SELECT sum(used_bytes) FROM pg_backend_memory_contexts "
                "WHERE name ~ '^(bhj|Expr|ExecutorState)'"
            )))  # fmt: skip
        self.assertLess(sizes[1] - sizes[0], 2000)
