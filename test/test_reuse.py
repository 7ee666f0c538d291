"""Building identical sides once, and keeping a table across rescans."""

import bhjtest
from bhjtest import MODES, find_nodes

EXCHANGE = "BroadcastExchange"
FORCED = {
    **{mode: MODES[mode] for mode in ("serial", "parallel", "no leader")},
    "no workers": {**MODES["parallel"], "max_parallel_workers": "0"},
    "no parallel append": {**MODES["parallel"], "enable_parallel_append": "off"},
}


def union(left, right):
    branch = "SELECT f.v, d.g FROM {} f LEFT JOIN {} d USING (k) WHERE f.v < 3"
    return f"{branch.format('fact', left)} UNION ALL {branch.format('fact2', right)}"


def strategies(plan):
    return sorted(n["Strategy"] for n in find_nodes(plan, EXCHANGE) if "Strategy" in n)


class Reuse(bhjtest.TestCase):
    setup_sql = """
        CREATE TABLE fact AS
        SELECT i AS id, i % 500 AS k, i % 70 AS k2, i % 100 AS v FROM generate_series(1, 40000) i;
        CREATE TABLE fact2 AS SELECT id, k2 AS k, k AS k2, v FROM fact;
        CREATE TABLE dim AS SELECT i AS k, i % 5 AS g, i % 3 AS h FROM generate_series(1, 300) i;
        CREATE INDEX ON dim (k);
        CREATE TABLE dim2 AS SELECT k, h AS g, g AS h FROM dim;
        CREATE TABLE large AS SELECT i AS k, md5(i::text) AS g FROM generate_series(1, 20000) i;
        CREATE TABLE parts (k int, v int) PARTITION BY HASH (k);
        CREATE TABLE parts_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE parts_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts SELECT k, g FROM dim;
        ANALYZE"""

    def check(self, query, reused):
        for mode, settings in FORCED.items():
            with self.subTest(mode=mode, query=query), self.conn.settings(settings):
                found = strategies(self.assert_same_as_stock(query))
                self.assertEqual(found.count("reused"), reused, found)
                self.assertIn("broadcast", found)

    def test_default_settings(self):
        for query in (
            "SELECT a.g, b.g, count(*) FROM fact f JOIN dim a ON a.k = f.k JOIN dim b ON b.k = f.k2"
            " GROUP BY 1, 2",
            "SELECT g, sum(v) FROM fact JOIN dim USING (k) GROUP BY 1"
            " UNION ALL SELECT g, sum(v) FROM fact2 JOIN dim USING (k) GROUP BY 1",
        ):
            self.assertEqual(strategies(self.assert_same_as_stock(query)), ["broadcast", "reused"])
            self.check(query, 1)

    def test_identical_sides(self):
        for side in (
            "dim",
            "large",
            "(SELECT * FROM dim WHERE h = 1 AND g < length(current_user))",
            "(SELECT k, v AS g FROM parts)",
            "(SELECT k % 50 AS k, sum(g) AS g FROM dim GROUP BY 1)",
            "(SELECT DISTINCT k, g FROM dim)",
            "(SELECT a.k, b.g FROM dim a JOIN dim2 b ON a.k = b.k + 1 OFFSET 0)",
            "(SELECT a.k, b.g FROM dim a FULL JOIN dim2 b ON a.k = b.k + 1 OFFSET 0)",
            "(VALUES (1, 2), (3, 4))",
        ):
            named = f"(SELECT * FROM {side} s (k, g))"
            self.check(union(named, named), 1)

    def test_whole_rows_carry_their_column_names(self):
        query = """
            WITH w AS MATERIALIZED (SELECT k, g FROM dim)
            SELECT to_json(a)::text, to_json(b)::text FROM fact f
            LEFT JOIN {0} a (k, g) ON a.k = f.k LEFT JOIN {0} b (k, {1}) ON b.k = f.k2
            WHERE v < 3"""
        for side in ("w", "(SELECT k, max(g) FROM dim GROUP BY 1)"):
            self.check(query.format(side, "g"), 1)
            self.check(query.format(side, "other"), 0)

    def test_whole_row_cast_to_text(self):
        side = "(SELECT k, s::text AS g FROM (SELECT k, max(g) FROM dim GROUP BY 1) s OFFSET 0)"
        self.check(union(side, side), 1)

    def test_probe_keys_of_different_types(self):
        branch = "SELECT f.id, d.g FROM fact f LEFT JOIN large d ON {} = {} WHERE f.v < 3"
        for build, left, right, reused in (
            ("d.k - 99", "f.k - 99", "(f.k2 - 50)::smallint", 1),
            ("d.k * 1000", "f.k * 1000", "f.k2 * 1000 + (f.v::bigint << 32)", 1),
            ("d.k::float8", "f.k::float8", "f.k2::real", 1),
            # bhj has a hash function of its own for text against text.
            ('d.g COLLATE "C"', "md5(f.k::text)", "md5(f.k2::text)::name", 0),
        ):
            query = f"{branch.format(left, build)} UNION ALL {branch.format(right, build)}"
            self.check(query, reused)
            with self.subTest(query=query), self.conn.settings(MODES["little memory"]):
                self.assert_same_as_stock(query)

    def test_sides_that_are_grouped_by_sorting(self):
        self.conn.set({"enable_hashagg": "off"})
        for side in ("SELECT k, g FROM dim GROUP BY 1, 2", "SELECT k, g FROM large GROUP BY 1, 2"):
            self.check(union(f"({side})", f"({side})"), 1)
        self.check(
            union(
                "(SELECT k, g FROM dim GROUP BY k, g, h)", "(SELECT k, g FROM dim GROUP BY k, g)"
            ),
            0,
        )

    def test_sides_with_a_batch_aggregate(self):
        """The join inside is reused in any case, unless the whole side is."""
        side = "(SELECT a.h AS k, {} AS g FROM dim a LEFT JOIN dim2 b USING (k) GROUP BY {})"
        self.conn.set(MODES["serial"])
        cube = ("GROUPING(a.h) + max(b.g)", "CUBE (1)")
        for left, right, whole in (
            (("count(DISTINCT b.g)", "1"), ("count(DISTINCT b.g)", "1"), True),
            (("count(DISTINCT b.g)", "1"), ("count(b.g)", "1"), False),
            (("count(b.g)", "ROLLUP (1)"), ("count(b.g)", "1, ROLLUP (1)"), False),
            (cube, cube, False),
        ):
            plan = self.assert_same_as_stock(union(side.format(*left), side.format(*right)))
            builds = strategies(plan).count("broadcast")
            self.assertEqual(builds, 2 if whole else 3, (left, right))

    def test_branches_that_one_process_runs_each(self):
        self.conn.execute(
            "BEGIN; ALTER TABLE fact SET (parallel_workers = 0);"
            " ALTER TABLE fact2 SET (parallel_workers = 0)"
        )
        self.check(union("dim", "dim"), 1)
        self.conn.set({**MODES["little memory"], "parallel_leader_participation": "off"})
        plan = self.assert_same_as_stock(union("large", "large"))
        self.assertTrue(find_nodes(plan, "Append")[0]["Parallel Aware"])
        self.assertEqual(strategies(plan), ["partitioned", "reused"])

    def test_index_scans(self):
        side = "(SELECT * FROM large WHERE k < 30)"
        self.conn.execute("CREATE INDEX large_k ON large (k)")
        self.addCleanup(self.conn.execute, "DROP INDEX large_k")
        for off in ("enable_bitmapscan", "enable_indexscan"):
            with self.conn.settings({off: "off"}):
                self.check(union(side, side), 1)
                self.check(union(side, side.replace("30", "31")), 0)

    def test_sides_that_the_leader_collects(self):
        self.conn.execute("CREATE TEMP TABLE tmp AS TABLE dim; ANALYZE tmp")
        self.check(union("tmp", "tmp"), 1)
        self.check(
            """WITH c AS MATERIALIZED (SELECT k, g FROM dim WHERE h > 0)
               SELECT a.g, b.g, count(*) FROM fact f JOIN c a ON a.k = f.k JOIN c b ON b.k = f.k2
               GROUP BY 1, 2""",
            1,
        )

    def test_variable_is_not_built_at_all(self):
        self.conn.execute("SELECT bhj.broadcast('fixed', 'TABLE dim', '{k}')")
        self.addCleanup(self.conn.execute, "SELECT bhj.destroy('fixed')")
        for mode, settings in FORCED.items():
            with self.subTest(mode=mode), self.conn.settings(settings):
                plan = self.assert_same_as_stock(union("fixed", "fixed"))
                self.assertEqual(strategies(plan), ["variable", "variable"])

    def test_different_sides(self):
        for left, right in (
            ("dim", "dim2"),
            ("dim", "(SELECT k, h AS g FROM dim)"),
            ("dim", "(SELECT g AS k, k AS g FROM dim)"),
            ("dim", "(SELECT k + 1 AS k, g FROM dim)"),
            ("(SELECT * FROM dim WHERE h = 1)", "(SELECT * FROM dim WHERE h = 2)"),
            (
                "(SELECT k, min(g) g FROM dim GROUP BY k)",
                "(SELECT k, max(g) g FROM dim GROUP BY k)",
            ),
            (
                "(SELECT k, sum(g) g FROM dim GROUP BY k, h)",
                "(SELECT k, sum(g) g FROM dim GROUP BY k)",
            ),
            ("(SELECT * FROM dim ORDER BY k LIMIT 1)", "(SELECT * FROM dim ORDER BY k LIMIT 2)"),
        ):
            self.check(union(left, right), 0)

    def test_semi_join_drops_duplicates_that_an_inner_join_needs(self):
        self.check(
            """SELECT count(*) FROM fact f WHERE NOT EXISTS (SELECT FROM dim WHERE g = f.k)
               UNION ALL SELECT count(*) FROM fact f LEFT JOIN dim ON g = f.k""",
            0,
        )

    def test_sides_that_may_differ_each_time(self):
        for side in (
            "(SELECT * FROM dim WHERE g < 9 + random() OFFSET 0)",
            "(SELECT * FROM dim TABLESAMPLE BERNOULLI (100))",
        ):
            self.check(union(side, side), 0)

    def test_row_security(self):
        self.conn.execute(
            """BEGIN;
               CREATE ROLE reuse_reader;
               CREATE VIEW owners_dim AS TABLE dim;
               GRANT SELECT ON ALL TABLES IN SCHEMA public TO reuse_reader;
               ALTER TABLE dim ENABLE ROW LEVEL SECURITY;
               CREATE POLICY some_rows ON dim USING (h = 1);
               SET LOCAL ROLE reuse_reader"""
        )
        self.check(union("owners_dim", "dim"), 0)
        self.check(union("dim", "dim"), 1)

    def test_across_gathers_and_subplans(self):
        total = "(SELECT sum(g) FROM {} LEFT JOIN dim USING (k))"
        self.check(f"SELECT {total.format('fact')}, {total.format('fact2')}", 1)
        self.check(
            f"SELECT {total.format('fact')}, {total.format('(TABLE fact2 LIMIT 90000) f')}", 1
        )
        self.check(
            f"SELECT {total.format('(TABLE fact2 LIMIT 90000) f')}, {total.format('fact')}", 1
        )

    def test_fallback(self):
        self.conn.set({"work_mem": "64kB", "bhj.broadcast_threshold": "64kB"})
        twice = """SELECT max(a.g), max(b.g) FROM fact f
                   LEFT JOIN large a ON a.k = f.id LEFT JOIN large b ON b.k = f.k"""
        for query in (union("large", "large"), twice):
            for mode, settings in FORCED.items():
                with self.subTest(mode=mode, query=query), self.conn.settings(settings):
                    self.assertIn("partitioned", strategies(self.assert_same_as_stock(query)))

    def builds(self, query):
        """Yield, for each mode, how many tables one run of the query builds."""
        count = "SELECT sum(broadcasts) FROM bhj.stats WHERE datname = current_database()"
        for mode, settings in FORCED.items():
            with self.conn.settings(settings):
                self.assert_same_as_stock(query)
                before = int(self.conn.value(count))
                self.conn.execute(query)
                yield mode, int(self.conn.value(count)) - before

    def test_rescan_builds_again_only_for_its_own_parameters(self):
        self.conn.set({"enable_material": "off"})
        outer = "FROM (VALUES (1), (2), (3)) o (x)"
        for query, expected in (
            (f"SELECT (SELECT sum(g) FROM fact LEFT JOIN dim USING (k) WHERE v = x) {outer}", 1),
            (f"SELECT (SELECT sum(g) + x FROM fact LEFT JOIN dim USING (k)) {outer}", 1),
            (f"SELECT (SELECT sum(g * x) FROM fact LEFT JOIN dim USING (k)) {outer}", 1),
            (f"SELECT * {outer} LEFT JOIN ({union('dim', 'dim')}) u ON g < x", 1),
            (
                f"SELECT (SELECT sum(g) FROM fact f LEFT JOIN dim ON dim.k = v AND h < x) {outer}",
                3,
            ),
        ):
            for mode, built in self.builds(query):
                self.assertEqual(built, expected, f"{mode}: {query}")

    def test_gather_outside_parallel_mode(self):
        """SELECT INTO asks for one row, so its Gather starts no workers."""
        self.conn.set({**MODES["parallel"], "enable_material": "off"})
        count = "SELECT sum(broadcasts) FROM bhj.stats WHERE datname = current_database()"
        query = """
            SELECT sum(g) FROM (VALUES (1), (2), (3)) o (x)
            LEFT JOIN (SELECT g FROM fact LEFT JOIN dim USING (k) WHERE v < 3) u ON g < x"""
        (gather,) = find_nodes(self.assert_same_as_stock(query), "Gather")
        self.assertEqual(gather["Actual Loops"], 3)
        with self.conn.settings({"bhj.enable": "off"}):
            expected = self.conn.value(query)

        before = int(self.conn.value(count))
        self.conn.execute(
            f"DO $$ DECLARE n int; BEGIN {query} INTO n; ASSERT n = {expected}; END $$"
        )
        self.assertEqual(int(self.conn.value(count)) - before, 1)

    def test_sides_with_a_parameter_are_not_shared(self):
        side = "(SELECT * FROM dim WHERE h = x)"
        self.check(
            f"SELECT (SELECT sum(g) FROM ({union(side, side)}) u) FROM generate_series(0, 2) x", 0
        )
