"""A batch raises no error, and has no side effect, for a row that stock would not reach."""

import bhjtest
from forced import ForcedCase

# Each fails at the row with id 500, in another part of the plan.
BOMB = "1 / (500 - f.id)"
QUERIES = (
    f"SELECT f.id + {BOMB} FROM fact f LEFT JOIN dim d USING (k)",
    f"SELECT f.id FROM fact f JOIN dim d USING (k) WHERE {BOMB} >= 0",
    f"SELECT f.id + v FROM fact f LEFT JOIN dim d ON d.k = f.k + {BOMB}",
    f"SELECT f.id FROM fact f LEFT JOIN dim d ON d.k = f.k AND d.v >= {BOMB}",
    f"SELECT f.id FROM fact f LEFT JOIN twice d ON d.k = f.k AND d.v >= {BOMB}",
    f"SELECT f.id FROM fact f LEFT JOIN dim d USING (k) WHERE coalesce(d.v, 1) >= {BOMB}",
    f"SELECT f.id FROM fact f WHERE EXISTS (SELECT FROM twice d WHERE d.k = f.k AND v >= {BOMB})",
    f"SELECT f.id + e.v FROM fact f LEFT JOIN twice d USING (k) "
    f"LEFT JOIN dim e ON e.k = d.k + {BOMB}",
    f"SELECT x FROM (SELECT k, {BOMB} AS x FROM fact f OFFSET 0) s LEFT JOIN dim d USING (k)",
    f"SELECT x FROM (SELECT k, {BOMB} AS x FROM fact f UNION ALL SELECT k, id FROM fact) s "
    "LEFT JOIN dim d USING (k)",
    "SELECT f.id FROM generate_series(1, 2000) f (id) LEFT JOIN dim d ON d.k = f.id "
    f"WHERE {BOMB} >= 0",
)


class LookAhead(ForcedCase):
    setup_sql = """
        CREATE TABLE fact AS SELECT g AS id, g % 10 AS k FROM generate_series(1, 5000) g;
        CREATE TABLE dim AS SELECT g AS k, g + 1 AS v FROM generate_series(0, 9) g;
        CREATE TABLE twice AS TABLE dim UNION ALL TABLE dim;
        CREATE TABLE empty (k int);
        CREATE SEQUENCE calls;
        ANALYZE;
    """

    def setUp(self):
        super().setUp()
        self.mode("serial")

    def test_every_query_fails_if_read_to_the_end(self):
        for query in QUERIES:
            self.assertTrue(bhjtest.find_nodes(bhjtest.explain(self.conn, query, "")), query)
            with self.subTest(query), self.assert_error("22012"):
                self.conn.execute(query)

    def test_limit(self):
        for query in QUERIES:
            rows = 998 if "LEFT JOIN twice" in query else 499
            with self.subTest(query):
                self.assert_same_as_stock(f"{query} LIMIT {rows}")

    def test_exists(self):
        for query in QUERIES:
            with self.subTest(query):
                self.assert_same_as_stock(f"SELECT EXISTS (SELECT FROM ({query} OFFSET 490) s)")

    def test_fetch(self):
        for query in QUERIES:
            self.conn.execute(f"BEGIN; DECLARE c CURSOR FOR {query}")
            fetched = [len(self.conn.rows(f"FETCH {count} c")) for count in (1, 400, 98)]
            self.assertEqual(fetched, [1, 400, 98])
            self.conn.execute("COMMIT")

    def test_select_into_and_sql_functions(self):
        for query in QUERIES:
            query = query.replace("500", "3")
            self.conn.execute(f"DO $$ DECLARE r int; BEGIN {query} INTO r; ASSERT FOUND; END $$")
            self.conn.execute(
                f"CREATE OR REPLACE FUNCTION one_row() RETURNS int LANGUAGE sql AS $$ {query} $$"
            )
            self.assertIsNotNone(self.conn.value("SELECT one_row()"))

    def test_semi_join_stops_at_its_first_match(self):
        self.conn.execute(
            """
            CREATE TEMP TABLE divisors AS SELECT 1 AS k, unnest(ARRAY[1, 0, 0, 0, 0, 1]) AS d;
            ANALYZE divisors"""
        )
        self.assert_same_as_stock(
            "SELECT count(*) FROM fact f "
            "WHERE NOT EXISTS (SELECT FROM divisors WHERE k = f.k AND id / d > 0)"
        )

    def test_no_build_without_a_probe_row(self):
        for probe in ("empty", "(SELECT * FROM fact WHERE id < 0)"):
            plan = self.assert_same_as_stock(
                f"SELECT * FROM {probe} p LEFT JOIN dim d ON p.k = 1 / d.k"
            )
            self.assertFalse(bhjtest.ran(plan, "BroadcastExchange"))

    def test_conditions_that_fail_without_a_leaky_function(self):
        self.conn.execute(
            """
            BEGIN;
            CREATE TABLE odd (k int, one int[], two int[],
                c text COLLATE "C", p text COLLATE "POSIX");
            INSERT INTO odd VALUES (1, '{1}', '{1, 2}', 'a', 'b');
            ANALYZE odd;
            DELETE FROM fact"""
        )
        for bomb in ("ARRAY[one, two] IS NULL", "c = p", "c IS DISTINCT FROM p", "texteq(c, p)"):
            query = f"SELECT /*+ BROADCAST(odd) */ * FROM fact JOIN odd USING (k) WHERE {bomb}"
            self.assertFalse(bhjtest.ran(self.assert_same_as_stock(query), "BroadcastExchange"))

    def test_prefix_test_that_refuses_its_collation(self):
        if not self.conn.rows("SELECT FROM pg_collation WHERE collname = 'und-x-icu'"):
            self.skipTest("nondeterministic collations need ICU")
        self.conn.execute(
            """
            BEGIN;
            CREATE COLLATION loose (provider = icu, locale = 'und', deterministic = false);
            CREATE TABLE odd (k int, a text COLLATE loose, b text COLLATE loose);
            INSERT INTO odd VALUES (1, 'a', 'b');
            ANALYZE odd;
            DELETE FROM fact"""
        )
        query = "SELECT /*+ BROADCAST(odd) */ * FROM fact JOIN odd USING (k) WHERE a ^@ b"
        self.assertFalse(bhjtest.ran(self.assert_same_as_stock(query), "BroadcastExchange"))

    def test_one_probe_row_is_read_before_an_empty_build_side(self):
        self.conn.set({"bhj.hints": "BROADCAST(dim)"})
        for probe in (
            "(SELECT * FROM fact WHERE 1 / (2 - id) > 0)",
            "(SELECT * FROM fact WHERE 1 / (400 - id) > 0)",
            "(SELECT 1 / (2 - id) AS k FROM fact OFFSET 0)",
        ):
            query = f"SELECT count(*) FROM {probe} p JOIN dim USING (k) WHERE v < 0"
            self.assertTrue(bhjtest.ran(bhjtest.explain(self.conn, query)))

    def test_volatile_functions_are_called_as_often(self):
        for query in (
            "SELECT nextval('calls') FROM fact JOIN twice USING (k) LIMIT 7",
            "SELECT * FROM fact LEFT JOIN dim USING (k) WHERE nextval('calls') + id > 0 LIMIT 7",
            "SELECT count(*) FROM (SELECT k, nextval('calls') FROM fact) f JOIN dim USING (k) "
            "WHERE v = 1",
            "SELECT sum(nextval('calls')) FROM fact JOIN twice USING (k)",
        ):
            counts = set()
            for enable in (False, True):
                self.conn.execute("SELECT setval('calls', 1)")
                bhjtest.rows_of(self.conn, query, enable)
                counts.add(self.conn.value("SELECT currval('calls')"))
            self.assertEqual(len(counts), 1, query)
            self.assertTrue(bhjtest.ran(bhjtest.explain(self.conn, query)), query)
