"""bhj.advise(): its rows agree with the plan, and its advice works when followed."""

import json
import re
from collections import namedtuple

import bhjtest

Side = namedtuple("Side", "relation disk_bytes estimated_bytes basis broadcast reason advice")

JOIN = "SELECT count(d.name) FROM fact f JOIN dim d USING (k)"


class Advise(bhjtest.TestCase):
    setup_sql = """
    CREATE TABLE fact AS SELECT i % 5000 AS k, i % 40 AS j FROM generate_series(1, 200000) i;
    CREATE TABLE dim AS
    SELECT i AS k, i % 40 AS j, 'name ' || i % 50 AS name, repeat(md5(i::text), 20) AS "Long Text",
           i % 2 = 0 AS a, i % 2 = 0 AS b
    FROM generate_series(0, 4999) i;
    CREATE TABLE tiny AS SELECT i AS j, i % 3 AS g FROM generate_series(0, 39) i;
    CREATE SCHEMA "Other Place";
    CREATE TABLE "Other Place".raw WITH (autovacuum_enabled = off) AS TABLE tiny;
    CREATE TABLE split (k int, v int) PARTITION BY HASH (k);
    CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO split SELECT k, j FROM dim;
    CREATE FUNCTION rare(i int) RETURNS bool LANGUAGE plpgsql IMMUTABLE
    AS 'BEGIN RETURN i < 50; END';
    CREATE FUNCTION keys() RETURNS TABLE (k int) LANGUAGE plpgsql AS 'BEGIN RAISE ''called''; END';
    ANALYZE fact, dim, tiny, split;
    """

    def setUp(self):
        super().setUp()
        self.conn.execute("BEGIN")

    def sides(self, query):
        rows = self.conn.rows("SELECT to_json(a) FROM bhj.advise($1) a", query)
        return [Side(**json.loads(row)) for row, in rows]

    def side(self, query, relation="dim"):
        (side,) = [side for side in self.sides(query) if side.relation == relation]
        return side

    def exchanges(self, query):
        return bhjtest.find_nodes(bhjtest.explain(self.conn, query, ""), "BroadcastExchange")

    def assert_declined(self, query, reason, relation="dim"):
        side = self.side(query, relation)
        self.assertFalse(side.broadcast)
        self.assertRegex(side.reason, reason)
        return side

    def test_a_plain_join(self):
        dim, fact = self.side(JOIN), self.side(JOIN, "fact")
        self.assertEqual(len(self.sides(JOIN)), 2)
        self.assertEqual(dim.disk_bytes, int(self.conn.value("SELECT pg_table_size('dim')")))
        self.assertEqual((dim.basis, dim.broadcast, dim.advice), ("statistics", True, None))
        self.assertFalse(fact.broadcast)
        self.assertIn("probe side", fact.advice)

    def test_it_agrees_with_the_plan(self):
        queries = [
            JOIN,
            JOIN + " JOIN tiny t ON t.j = d.j WHERE t.g = 1",
            JOIN + " JOIN dim e ON e.k = f.j",
            "SELECT count(t.g) FROM fact f LEFT JOIN (dim d JOIN tiny t USING (j)) USING (k)",
            "SELECT count(*) FROM fact WHERE k NOT IN (SELECT k FROM dim WHERE a)",
            "SELECT * FROM tiny t WHERE g = 1 OR EXISTS (SELECT FROM fact JOIN dim USING (k) "
            "WHERE dim.j = t.j)",
            f"WITH c AS MATERIALIZED ({JOIN}) SELECT * FROM c, tiny WHERE j = count",
            f"{JOIN} UNION ALL {JOIN}",
            "SELECT count(*) FROM split a JOIN split b USING (k)",
            "INSERT INTO tiny SELECT f.j, d.j FROM fact f JOIN dim d USING (k)",
        ]
        modes = {
            **bhjtest.MODES,
            "genetic": {"geqo_threshold": 2},
            "by partition": {**bhjtest.MODES["serial"], "enable_partitionwise_join": "on"},
        }
        for mode, settings in modes.items():
            for query in queries:
                with self.subTest(mode=mode, query=query), self.conn.settings(settings):
                    advised = sorted(
                        (s.estimated_bytes / 1024, s.basis)
                        for s in self.sides(query)
                        if s.broadcast
                    )
                    planned = sorted(
                        (e["Estimated Size"], e["Estimate Basis"]) for e in self.exchanges(query)
                    )
                    self.assertEqual(len(advised), len(planned))
                    for (size, basis), (planned_size, planned_basis) in zip(advised, planned):
                        self.assertAlmostEqual(size, planned_size, delta=1)
                        self.assertEqual(basis, planned_basis)

    def test_over_the_threshold(self):
        query = 'SELECT count(d."Long Text") FROM fact f LEFT JOIN dim d USING (k)'
        self.conn.set({"bhj.broadcast_threshold": "1MB"})
        advice = self.assert_declined(query, "exceeds bhj.broadcast_threshold").advice
        self.assertIn('Column d."Long Text" takes', advice)

        hint = re.search(r"/\*\+.*\*/", advice)[0]
        self.assertEqual(self.side(f"{hint} {query}")[4:6], (True, "a hint asks for it"))
        self.conn.set({"bhj.broadcast_threshold": re.search(r"threshold to (\w+)", advice)[1]})
        self.assertTrue(self.side(query).broadcast)

    def test_over_the_cap(self):
        query = (
            'SELECT /*+ BROADCAST(d) */ count(d."Long Text") FROM fact f LEFT JOIN dim d USING (k)'
        )
        self.conn.set({"bhj.max_broadcast_size": "1MB"})
        advice = self.assert_declined(query, "exceeds bhj.max_broadcast_size").advice
        self.conn.set({"bhj.max_broadcast_size": re.search(r"to (\d+MB)", advice)[1]})
        self.assertTrue(self.side(query).broadcast)

    def test_settings(self):
        for name, value in [
            ("bhj.enable", "off"),
            ("bhj.broadcast_threshold", -1),
            ("enable_hashjoin", "off"),
        ]:
            with self.subTest(name), self.conn.settings({name: value}):
                side = self.assert_declined(JOIN, f"{name} is {value}")
                self.assertIn(name, side.advice)
                self.assertGreater(side.estimated_bytes, 5000)

    def test_refusals_and_hints(self):
        self.assert_declined("SELECT * FROM fact FULL JOIN dim USING (k)", "must keep")
        self.assert_declined("SELECT * FROM fact JOIN dim USING (k) FOR UPDATE", "locks")
        self.assert_declined(
            "UPDATE split SET v = j FROM dim WHERE dim.k = split.k", "changes", "split"
        )
        self.assert_declined("SELECT * FROM fact f JOIN dim d ON f.k < d.k", "equal|hash")
        self.assert_declined("/*+ NO_BROADCAST(d) */ " + JOIN, r"NO_BROADCAST\(d\)")
        self.assert_declined("/*+ MERGE(d) */ " + JOIN, r"MERGE\(d\)")
        self.assert_declined(JOIN + " WHERE false", "empty")

    def test_the_outer_query_of_a_subquery(self):
        for condition in (
            "NOT EXISTS (SELECT FROM dim d WHERE d.k = f.k)",
            "EXISTS (SELECT FROM dim d WHERE d.k = f.k AND d.j < f.j)",
            "k NOT IN (SELECT k FROM dim)",
        ):
            with self.subTest(condition):
                self.assert_declined(f"SELECT * FROM fact f WHERE {condition}", "must keep", "fact")

    def test_not_in_that_is_no_join(self):
        query = "SELECT * FROM fact WHERE k NOT IN (SELECT k FROM dim)"
        with self.conn.settings({"bhj.enable": "off"}):
            self.assert_declined(query, "bhj.enable is off")
        self.assert_declined("/*+ NO_BROADCAST(dim) */ " + query, "forbids")
        self.assert_declined(query + " AND 1 / (k - 1) > 0", "guards")
        self.assert_declined(
            "SELECT * FROM tiny WHERE j NOT IN (SELECT g FROM tiny)", "cheaper", "tiny"
        )

        self.conn.set({"bhj.broadcast_threshold": "2kB"})
        large = "SELECT * FROM fact WHERE k NOT IN (SELECT hashint4(k) FROM dim {})"
        for query, relation in (
            (large.format(""), "dim"),
            (large.format("GROUP BY 1"), "NOT_IN_subquery"),
        ):
            side = self.assert_declined(query, "exceeds bhj.broadcast_threshold", relation)
            hint = re.search(r"/\*\+.*\*/", side.advice)[0]
            self.assertTrue(self.side(hint + query, relation).broadcast)
            self.assert_declined(
                query + " AND j NOT IN (SELECT j FROM tiny)", "another NOT", "tiny"
            )

    def test_a_cheaper_plan(self):
        self.conn.execute("CREATE INDEX ON dim (k)")
        self.assert_declined(
            "SELECT d.name FROM (TABLE tiny LIMIT 1) t LEFT JOIN dim d ON d.k = t.j", "cheaper"
        )

    def test_missing_statistics(self):
        query = 'SELECT count(g) FROM fact JOIN "Other Place".raw USING (j)'
        side = self.side(query, '"Other Place".raw')
        self.assertEqual(side.basis, "size on disk")
        self.conn.execute(re.search(r"ANALYZE .*?raw", side.advice)[0])
        self.assertEqual(self.side(query, side.relation).basis, "statistics")

    def test_an_unknown_size(self):
        side = self.assert_declined(
            "SELECT count(*) FROM fact JOIN keys() USING (k)", "nothing is known", "keys"
        )
        self.assertEqual((side.disk_bytes, side.basis), (None, "none"))
        self.assertIn("ROWS", side.advice)

    def test_extended_statistics(self):
        base = 'SELECT count("Long Text") FROM fact JOIN dim d USING (k) WHERE '
        for condition, rows in (
            ("d.k % 100 = 1", 50),
            ("d.k % 100 IN (1, 2)", 100),
            ("nullif(d.k % 100, 1) IS NULL", 50),
            ("d.k % 100 = 1 OR d.k < 50", 99),
            ("d.a AND d.b", 2500),
            ("rare(d.k)", 50),
        ):
            with self.subTest(condition):
                self.conn.execute("ROLLBACK; BEGIN")
                advice = self.side(base + condition).advice
                self.conn.execute(re.search(r"CREATE STATISTICS.*ANALYZE dim;", advice)[0])
                rewritten = re.search(r"filter as (.* IS TRUE)", advice)
                side = self.side(
                    base + (rewritten[1].replace("(k)", "(d.k)") if rewritten else condition)
                )
                self.assertEqual(side.basis, "statistics")
                self.assertAlmostEqual(side.estimated_bytes / (rows * 650), 1, delta=0.2)
                self.assertNotIn("STATISTICS", side.advice or "")

    def test_filters_that_statistics_cannot_help(self):
        base = 'SELECT count("Long Text") FROM fact JOIN dim d USING (k) WHERE '
        for condition in ("d.k + random() < 9", "d.ctid::text < '(1'", "d.k % 9 = (SELECT 1)"):
            self.assertNotIn("STATISTICS", self.side(base + condition).advice or "", condition)

    def test_advised_hint_for_a_subquery_in_where(self):
        query = "SELECT count(*) FROM fact WHERE k IN (SELECT max(k) FROM dim d GROUP BY k % 4000)"
        self.conn.set({"bhj.broadcast_threshold": 0})
        (hint,) = re.findall(r"/\*\+.*?\*/", " ".join(s.advice or "" for s in self.sides(query)))[
            :1
        ]
        self.assertTrue(self.exchanges(f"{hint} {query}"), hint)

    def test_partitions_add_up(self):
        side = self.side("SELECT count(v) FROM fact JOIN split USING (k)", "split")
        both = self.conn.value("SELECT pg_table_size('split_0') + pg_table_size('split_1')")
        self.assertEqual(side.disk_bytes, int(both))

        inner = "(SELECT v FROM fact JOIN split USING (k) WHERE v < 9 OFFSET 0) s"
        side = self.side(f"SELECT count(*) FROM tiny JOIN {inner} ON v = j", "split")
        self.assertEqual(side.disk_bytes, int(both))

    def test_forms_of_input(self):
        for query in [
            JOIN + ";\r\n",
            f"-- why\n{JOIN.lower()}",
            f"EXPLAIN ANALYZE {JOIN}",
            f"CREATE TABLE copy AS {JOIN}",
            JOIN + " WHERE d.name = $1",
        ]:
            with self.subTest(query):
                self.assertTrue(self.side(query).broadcast)
        self.assertEqual(self.sides("TABLE dim"), [])

    def test_nothing_runs(self):
        self.sides(
            "WITH gone AS (DELETE FROM tiny USING dim WHERE tiny.j = dim.j RETURNING 1) TABLE gone"
        )
        self.sides("SELECT * INTO copy FROM tiny JOIN dim USING (j)")
        self.assertEqual(
            self.conn.rows("SELECT count(*), to_regclass('copy') FROM tiny"), [("40", None)]
        )

    def test_bad_input(self):
        self.conn.execute("ROLLBACK")
        for query, sqlstate, message in [
            (" -- nothing", "22023", "query is empty"),
            (f"{JOIN}; {JOIN}", "22023", "more than one statement"),
            ("DROP TABLE dim", "0A000", "cannot advise on DROP TABLE"),
            ("SELEC 1", "42601", "syntax error"),
            ("TABLE missing", "42P01", "does not exist"),
        ]:
            with self.subTest(query), self.assert_error(sqlstate, message):
                self.sides(query)

    def test_privileges(self):
        self.conn.execute(
            """CREATE ROLE analyst; GRANT SELECT ON fact TO analyst;
            GRANT SELECT (k, name) ON dim TO analyst; SET ROLE analyst; SAVEPOINT s"""
        )
        self.assertTrue(self.side(JOIN).broadcast)
        for query in [JOIN + " WHERE d.a", JOIN + " JOIN tiny t ON t.j = f.j", "DELETE FROM fact"]:
            with self.subTest(query), self.assert_error("42501"):
                self.sides(query)
            self.conn.execute("ROLLBACK TO s")
