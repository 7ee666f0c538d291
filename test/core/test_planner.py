"""When the planner chooses a broadcast, and that it changes nothing when it does not."""

import bhjtest
from bhjtest import explain, find_nodes

STAR = "SELECT label, sum(id) FROM fact JOIN dim USING (k) GROUP BY label"


class Choice(bhjtest.TestCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, md5(g::text) AS label, point(g, 0) AS p
            FROM generate_series(1, 5000) g;
        CREATE TABLE fact AS SELECT g AS id, g % 6000 AS k FROM generate_series(1, 100000) g;
        ALTER TABLE dim ADD PRIMARY KEY (k);
        ALTER TABLE fact ADD PRIMARY KEY (id);
        CREATE INDEX ON fact (k);
        VACUUM ANALYZE;
    """

    def chosen(self, query):
        return bool(find_nodes(explain(self.conn, query, "")))

    def assert_stock_plan(self, query):
        """The whole plan, with its costs."""
        with self.conn.settings({"bhj.enable": "off"}):
            stock = explain(self.conn, query, "VERBOSE")
        self.assertEqual(explain(self.conn, query, "VERBOSE"), stock, query)
        return stock

    def test_chosen_by_cost(self):
        self.assert_same_as_stock(STAR, "BatchAggregate")
        for join in ("EXISTS", "NOT EXISTS"):
            self.assert_same_as_stock(
                f"SELECT sum(id) FROM fact f WHERE {join} "
                "(SELECT FROM dim WHERE k = f.k AND label < '8')"
            )

    def test_threshold(self):
        (exchange,) = find_nodes(explain(self.conn, STAR, ""), "BroadcastExchange")
        size = exchange["Estimated Size"]
        self.conn.set({"bhj.broadcast_threshold": size})
        self.assertTrue(self.chosen(STAR))
        for threshold in (size - 1, 0, -1):
            self.conn.set({"bhj.broadcast_threshold": threshold})
            self.assert_stock_plan(STAR)
        self.conn.set({"bhj.force": "on"})
        self.assertTrue(self.chosen(STAR))

    def test_other_settings_that_rule_it_out(self):
        for setting in ({"bhj.max_broadcast_size": "64kB"}, {"enable_hashjoin": "off"}):
            with self.conn.settings(setting):
                self.assert_stock_plan(STAR)
        self.conn.set({"bhj.force": "on", "bhj.enable": "off"})
        self.assertFalse(self.chosen(STAR))

    def test_index_nested_loops_are_kept(self):
        for query in (
            "SELECT * FROM fact JOIN dim USING (k) WHERE id = 7",
            "SELECT sum(id) FROM fact JOIN dim USING (k) WHERE label = md5('7')",
            "SELECT * FROM fact JOIN dim USING (k) ORDER BY id LIMIT 5",
        ):
            self.assertTrue(find_nodes(self.assert_stock_plan(query), "Nested Loop"), query)

    def test_declined_even_when_forced(self):
        self.conn.set({"bhj.force": "on"})
        for query in (
            "SELECT * FROM fact FULL JOIN dim USING (k)",
            "SELECT * FROM fact f JOIN dim d ON f.k < d.k",
            "SELECT * FROM dim a JOIN dim b ON a.p ~= b.p",
            "SELECT * FROM dim a JOIN dim b ON a.k::money = b.k::money",
            "SELECT * FROM fact f JOIN dim d ON f.k = d.k AND f.id * random() > d.k",
            "SELECT * FROM fact f JOIN dim d ON f.k = d.k AND (SELECT f.id * random() > d.k)",
            "SELECT * FROM fact f, LATERAL (SELECT f.id + k AS x FROM dim OFFSET 0) s WHERE x = k",
            "SELECT * FROM fact JOIN dim USING (k) FOR SHARE OF dim",
            "UPDATE fact SET k = 0 FROM dim WHERE dim.k = fact.k",
            "DELETE FROM fact USING dim WHERE dim.k = fact.k",
            "MERGE INTO fact USING dim ON dim.k = fact.k WHEN MATCHED THEN DELETE",
        ):
            self.assert_stock_plan(query)

    def test_forced_aggregate_keeps_a_sound_join_order(self):
        self.conn.set({**bhjtest.MODES["parallel"], "cpu_operator_cost": 0.1})
        self.conn.set({"cpu_tuple_cost": 0.0001, "enable_nestloop": "off"})
        plan = explain(
            self.conn,
            "SELECT count(DISTINCT a.k) FROM fact a JOIN fact b ON b.id = a.k "
            "JOIN dim c ON c.label = b.k::text JOIN dim d ON d.label = c.k::text "
            "WHERE a.id + d.k > b.id + c.k",
            "",
        )
        self.assertTrue(find_nodes(plan))
        self.assertFalse(find_nodes(plan, "Nested Loop"))

    def test_virtual_column_that_stock_does_not_reach(self):
        if self.server.installation.version < 18:
            self.skipTest("virtual columns need PostgreSQL 18")
        self.conn.execute(
            """BEGIN; SET bhj.force = on;
            CREATE TABLE ratio (n int, r int GENERATED ALWAYS AS (10 / n) VIRTUAL);
            INSERT INTO ratio VALUES (1), (0)"""
        )
        for source in ("ratio", "(TABLE ratio) s"):
            query = f"SELECT id FROM fact WHERE k = 10 AND k <> ALL (SELECT r FROM {source})"
            self.assertEqual(self.conn.rows(query), [])

    def test_merge_join_and_scroll_cursor_above(self):
        self.conn.set(bhjtest.MODES["serial"])
        self.assert_same_as_stock(
            "SELECT count(*) FROM dim a FULL JOIN (fact JOIN dim d USING (k)) "
            "ON a.k::money = fact.id::money WHERE id < 100 OR id IS NULL"
        )
        self.conn.execute(
            "BEGIN; DECLARE c SCROLL CURSOR FOR SELECT * FROM fact JOIN dim USING (k)"
        )
        forward = self.conn.rows("FETCH 50 c")
        self.assertEqual(self.conn.rows("FETCH BACKWARD ALL c"), forward[-2::-1])

    def test_cached_plans_follow_the_settings(self):
        self.conn.execute(f"PREPARE q AS {STAR}")
        for name, value in (
            ("bhj.enable", "off"),
            ("bhj.broadcast_threshold", "-1"),
            ("bhj.max_broadcast_size", "64kB"),
        ):
            self.assertTrue(self.chosen("EXECUTE q"))
            self.conn.execute(f"BEGIN; SET LOCAL {name} = '{value}'")
            self.assertFalse(self.chosen("EXECUTE q"), name)
            self.conn.execute("COMMIT")

    def test_cached_plans_see_new_rows(self):
        self.conn.execute(f"PREPARE q AS {STAR}; EXECUTE q")
        self.conn.execute("BEGIN; DELETE FROM dim WHERE k > 3")
        self.assertEqual(len(self.conn.rows("EXECUTE q")), 3)
        self.assertTrue(self.chosen("EXECUTE q"))

    def test_only_where_the_extension_is_installed(self):
        self.conn.execute("BEGIN; DROP EXTENSION bhj; SET bhj.force = on")
        self.assert_stock_plan(STAR)
