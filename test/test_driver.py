"""Parallel joins whose build side only the leader may read."""

import bhjtest
from bhjtest import MODES, explain, find_nodes

EXCHANGE = "BroadcastExchange"
PARALLEL = {
    "parallel": MODES["parallel"],
    "no leader": MODES["no leader"],
    "no workers": {**MODES["parallel"], "max_parallel_workers": "0"},
    "no workers, no leader": {**MODES["no leader"], "max_parallel_workers": "0"},
}
LITTLE_MEMORY = {"work_mem": "64kB", "bhj.broadcast_threshold": "64kB"}

TABLES = """
CREATE TABLE fact AS
SELECT i AS id, i % 500 AS k, i % 7 AS k2, i % 100 AS v FROM generate_series(1, 60000) i;
CREATE INDEX ON fact (v);
CREATE TABLE dim AS SELECT i AS k, i % 5 AS g, 0 AS zero FROM generate_series(1, 300) i;
CREATE TABLE nothing (k int);
ANALYZE;

-- Only the leader has the temporary table.
CREATE FUNCTION restricted(x int) RETURNS int LANGUAGE plpgsql STABLE PARALLEL RESTRICTED
AS $$ BEGIN PERFORM FROM pg_temp.week LIMIT 1; RETURN x; END $$;
CREATE FUNCTION noisy(x int) RETURNS int LANGUAGE plpgsql VOLATILE PARALLEL RESTRICTED
AS $$ BEGIN RAISE NOTICE 'called'; RETURN x; END $$;
CREATE FUNCTION counted(x int) RETURNS int LANGUAGE plpgsql STABLE PARALLEL RESTRICTED COST 1
AS $$ BEGIN IF x = 1 THEN RAISE NOTICE 'read'; END IF; RETURN x; END $$;
CREATE FUNCTION costly(x int) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE COST 5000
AS $$ BEGIN RETURN x > 0; END $$;
CREATE FUNCTION never() RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE
AS $$ BEGIN RETURN false; END $$;
"""
TEMPORARY = """
CREATE TEMP TABLE tmp AS TABLE dim;
CREATE TEMP TABLE week AS SELECT i AS k2, 'day ' || i AS name FROM generate_series(0, 4) i;
ANALYZE tmp, week;
"""


def collected_by_leader(plan):
    return [n for n in find_nodes(plan, EXCHANGE) if n.get("Collected By") == "leader"]


class LeaderCase(bhjtest.TestCase):
    setup_sql = TABLES

    def setUp(self):
        super().setUp()
        self.conn.execute(TEMPORARY)

    def check(self, query, sides=1, **overrides):
        """Stock's rows in every parallel mode, with so many sides collected by the leader."""
        plans = []
        for mode, settings in PARALLEL.items():
            with self.subTest(mode=mode, query=query), self.conn.settings(settings | overrides):
                plan = self.assert_same_as_stock(query)
                self.assertEqual(len(collected_by_leader(plan)), sides)
                plans.append(plan)
        return plans

    def check_rows(self, query, declined=True):
        """Stock's rows and no error, with or without a side that the leader collects."""
        stock = bhjtest.rows_of(self.conn, query, False)
        for mode, settings in PARALLEL.items():
            with self.subTest(mode=mode, query=query), self.conn.settings(settings):
                self.assertCountEqual(self.conn.rows(query), stock)
                self.assertEqual(not collected_by_leader(explain(self.conn, query, "")), declined)


class Accepted(LeaderCase):
    def test_kinds_of_side(self):
        for side in (
            "tmp",
            "(SELECT * FROM dim WHERE restricted(g) < 3)",
            "(SELECT k, restricted(g) AS g FROM tmp OFFSET 0)",
            "(SELECT k, sum(g) AS g FROM tmp GROUP BY k)",
            "(SELECT k, rank() OVER (ORDER BY k) % 3 AS g FROM tmp)",
            "(SELECT * FROM tmp ORDER BY k LIMIT 20)",
            "(SELECT k, g FROM tmp UNION ALL SELECT k, g FROM dim)",
            "(SELECT k, g FROM tmp EXCEPT SELECT k2, 1 FROM week)",
            "(SELECT * FROM tmp t WHERE g < (SELECT count(*) FROM week WHERE k2 < t.k))",
        ):
            self.check(f"SELECT d.g, sum(f.v) FROM fact f JOIN {side} d USING (k) GROUP BY 1")

    def test_join_types(self):
        self.check("SELECT f.id, t.g FROM fact f JOIN tmp t USING (k) WHERE f.id < 20000")
        self.check("SELECT count(*), count(t.g) FROM fact f LEFT JOIN tmp t USING (k)")
        self.check("SELECT count(*) FROM fact f WHERE EXISTS (SELECT FROM tmp WHERE k = f.k)")
        self.check("SELECT count(*) FROM fact f WHERE NOT EXISTS (SELECT FROM tmp WHERE k = f.k)")
        self.check("SELECT count(*) FROM fact WHERE k NOT IN (SELECT k FROM tmp)")

    def test_chains_are_parallel_up_to_the_aggregate(self):
        for query, sides in (
            ("fact JOIN tmp USING (k) JOIN dim d ON d.k = v", 1),
            ("fact JOIN tmp USING (k) JOIN week USING (k2)", 2),
            ("fact JOIN c USING (k) JOIN week USING (k2) JOIN dim d ON d.k = v", 2),
            ("fact JOIN c USING (k) JOIN c c2 ON c2.k = v LEFT JOIN week USING (k2)", 3),
        ):
            cte = "WITH c AS MATERIALIZED (SELECT k, g + 1 AS g FROM dim)"
            for plan in self.check(f"{cte} SELECT k2, sum(v) FROM {query} GROUP BY 1", sides):
                (aggregate,) = find_nodes(plan, "BatchAggregate")
                self.assertTrue(aggregate["Parallel Aware"])

    def test_default_settings(self):
        self.conn.execute(
            "CREATE TABLE big AS SELECT f.* FROM fact f, generate_series(1, 15); ANALYZE big"
        )
        self.addCleanup(self.conn.execute, "DROP TABLE big")
        plan = self.assert_same_as_stock(
            "SELECT g, name, sum(v) FROM big JOIN tmp USING (k) JOIN week USING (k2) GROUP BY 1, 2"
        )
        self.assertEqual(len(collected_by_leader(plan)), 2)

    def test_cte_that_others_read(self):
        self.check(
            """WITH c AS MATERIALIZED (SELECT k, g FROM dim)
               SELECT c.k, j.n FROM c, (SELECT count(*) n FROM fact JOIN c USING (k)) j
               UNION ALL SELECT k, g FROM c"""
        )

    def test_cte_with_a_gather_of_its_own(self):
        cte = "WITH c AS MATERIALIZED (SELECT k, max(v) AS m FROM fact WHERE v < 40 GROUP BY k)"
        query = f"{cte} SELECT m, count(*) FROM fact JOIN c USING (k) WHERE v < 50 GROUP BY 1"
        self.check(query)

        # A parallel bitmap scan needs the shared area of its own Gather.
        query = f"""{cte} SELECT bool_and(costly(id + a.m + b.m)) FROM fact
                    LEFT JOIN c a USING (k) LEFT JOIN c b ON b.k = k2 WHERE v < 2"""
        for plan in self.check(query, 2, enable_seqscan="off", enable_indexscan="off"):
            probe = find_nodes(plan)[-1]["Plans"][0]
            self.assertEqual(probe["Node Type"], "Bitmap Heap Scan")

    def test_init_plan_that_a_parallel_scan_needs(self):
        self.check(
            "SELECT count(*) FROM fact JOIN tmp USING (k) WHERE v > (SELECT avg(g) FROM dim)"
        )

    def test_toasted_values(self):
        self.conn.execute(
            """CREATE TEMP TABLE wide (k int, body text, list text[]);
               ALTER TABLE wide ALTER body SET STORAGE EXTERNAL;
               INSERT INTO wide SELECT i, repeat(md5(i::text), 500),
                   ARRAY(SELECT md5(i || '.' || j) FROM generate_series(1, 300) j)
               FROM generate_series(1, 60) i;
               ANALYZE wide"""
        )
        query = """SELECT md5(body || v), list[v + 1], count(*) FROM fact JOIN wide USING (k)
                   WHERE id < 9000 GROUP BY 1, 2"""
        self.check(query)
        with self.conn.settings(LITTLE_MEMORY):
            for plan in self.check(query):
                self.assertEqual(collected_by_leader(plan)[0]["Strategy"], "partitioned")

    def test_fallback_is_collected_once(self):
        self.conn.execute(
            """CREATE TEMP TABLE many AS
               SELECT i AS id, md5(i::text) AS tag FROM generate_series(1, 15000) i; ANALYZE many"""
        )
        self.conn.set(LITTLE_MEMORY)
        for plan in self.check("SELECT count(*), max(tag) FROM fact LEFT JOIN many USING (id)"):
            (exchange,) = collected_by_leader(plan)
            self.assertEqual(exchange["Strategy"], "partitioned")
            self.assertEqual(exchange["Plans"][0]["Actual Loops"], 1)
        self.check(
            """SELECT (SELECT max(tag) FROM fact LEFT JOIN many m ON m.id = fact.id AND m.id > x)
               FROM (VALUES (1), (14990), (2)) v (x)"""
        )

    def test_rescan_with_a_new_parameter(self):
        for side in (
            "(SELECT * FROM tmp WHERE g < x)",
            "(SELECT k, count(*) FROM tmp WHERE g < x GROUP BY k)",
            "(SELECT k FROM tmp WHERE g < x ORDER BY k OFFSET 0)",
        ):
            self.check(
                f"""SELECT x, (SELECT count(*) FROM fact JOIN {side} d USING (k))
                    FROM (VALUES (1), (2), (2), (0), (NULL), (4)) v (x)"""
            )

    def test_rescan_without_one(self):
        self.conn.set({"enable_material": "off"})
        for plan in self.check(
            """SELECT * FROM (VALUES (1), (2), (3)) v (x) LEFT JOIN
               (SELECT g, count(*) FROM fact JOIN tmp USING (k) GROUP BY g) j ON g < x"""
        ):
            self.assertEqual(collected_by_leader(plan)[0]["Plans"][0]["Actual Loops"], 1)

    def test_cursor_and_create_table(self):
        query = "SELECT id, g FROM fact JOIN tmp USING (k) WHERE id < 20000"
        stock = bhjtest.rows_of(self.conn, query, False)
        self.conn.set(MODES["no leader"])
        self.assertTrue(collected_by_leader(explain(self.conn, f"CREATE TEMP TABLE c AS {query}")))
        self.assertCountEqual(self.conn.rows("TABLE c"), stock)
        self.conn.execute(f"BEGIN; DECLARE rows CURSOR FOR {query}")
        self.assertCountEqual(
            self.conn.rows("FETCH 5 rows") + self.conn.rows("FETCH ALL rows"), stock
        )

    def test_error_while_collecting(self):
        self.conn.set(MODES["parallel"])
        with self.assert_error("22012"):
            self.conn.execute("SELECT count(*) FROM fact JOIN tmp USING (k) WHERE g / zero = 1")
        self.check("SELECT count(*) FROM fact JOIN tmp USING (k)")


class Unnoticed(LeaderCase):
    BAD = "(SELECT * FROM tmp WHERE g / zero = 1) bad"

    def test_empty_probe_side(self):
        self.conn.set({"enable_nestloop": "off", "join_collapse_limit": "1"})
        for probe in (
            "(SELECT * FROM fact WHERE id + 0 < 0)",
            "(SELECT f.* FROM fact f JOIN dim d ON d.k = f.id + 1000)",
        ):
            query = f"SELECT count(bad.g) FROM {probe} f LEFT JOIN {self.BAD} USING (k)"
            self.check_rows(query, declined=False)

    def test_probe_side_that_is_empty_on_some_rescans(self):
        self.check(
            """SELECT (SELECT sum(g) FROM fact LEFT JOIN (SELECT k, g / x AS g FROM tmp OFFSET 0) d
                       USING (k) WHERE id < (SELECT x * 9000))
               FROM (VALUES (0), (1), (0), (2)) v (x)"""
        )

    def test_guard_reads_no_side_twice(self):
        side = "(SELECT * FROM dim WHERE counted(k) > 0 OFFSET 0)"
        query = f"""SELECT count(a.g), count(b.zero) FROM fact
                    LEFT JOIN {side} a USING (k) LEFT JOIN {side} b ON b.k = v + a.g"""
        self.check(query, 2)
        self.conn.set(MODES["parallel"])
        self.assertEqual(len(self.conn.execute(query).notices), 2)

    def test_one_time_filter(self):
        join = f"SELECT id FROM fact JOIN {self.BAD} USING (k)"
        self.check_rows(f"{join} WHERE never()")
        self.check_rows(f"SELECT * FROM ({join} UNION ALL SELECT k FROM dim) u WHERE never()")
        self.check_rows(f"{join} WHERE (SELECT count(*) FROM nothing) > 0")

    def test_case(self):
        fails = "(SELECT 1 / zero FROM dim LIMIT 1)"
        join = "FROM fact JOIN tmp USING (k)"
        self.check_rows(f"SELECT sum(CASE WHEN v < 0 THEN {fails} ELSE g END) {join}")
        self.check_rows(f"SELECT count(*) {join} WHERE CASE WHEN g < 0 THEN {fails} ELSE 1 END = 1")

        # A Gather that is skipped collects nothing.
        skipped = f"(SELECT count(*) FROM fact JOIN {self.BAD} USING (k))"
        self.check_rows(f"SELECT CASE WHEN never() THEN {skipped} END", declined=False)

    def test_limit(self):
        join = f"SELECT id FROM fact LEFT JOIN {self.BAD} USING (k)"
        self.check_rows(f"SELECT count(*) FROM ({join}) j LIMIT 0", declined=False)
        self.check_rows(f"SELECT 1 FROM (SELECT id FROM fact UNION ALL {join}) u LIMIT 1")

    def test_volatile_side(self):
        self.check_rows("SELECT count(*) FROM fact JOIN tmp USING (k) WHERE noisy(g) = 1")
        self.check_rows(
            """WITH a AS MATERIALIZED (SELECT noisy(k) k FROM dim), b AS MATERIALIZED (TABLE a)
               SELECT count(*) FROM fact JOIN b USING (k)"""
        )

    def test_data_modifying_cte(self):
        self.check_rows(
            """WITH c AS (UPDATE tmp SET g = g RETURNING k)
               SELECT count(*) FROM fact JOIN c USING (k)"""
        )

    def test_worktable(self):
        self.check_rows(
            """WITH RECURSIVE r (k) AS (
                   SELECT 1 UNION SELECT f.k + 1 FROM r JOIN fact f USING (k) WHERE f.k < 5)
               TABLE r"""
        )

    def test_restricted_clause_of_another_pairing(self):
        for clause in ("restricted(t.g + d.g) > 2", "restricted(t.g) = d.g"):
            query = f"""SELECT count(*) FROM tmp t, dim d, fact f
                        WHERE f.k = t.k AND f.v = d.k AND {clause}"""
            stock = bhjtest.rows_of(self.conn, query, False)
            for force in ("on", "off"):
                with self.conn.settings({**MODES["no leader"], "bhj.force": force}):
                    self.assertEqual(self.conn.rows(query), stock)

    def test_restricted_output_stays_in_the_leader(self):
        self.check("SELECT restricted(g + v) FROM fact JOIN tmp USING (k) WHERE id < 900")
        self.check("SELECT sum(restricted(g)) FROM fact JOIN tmp USING (k) WHERE id < 900")

    def test_plan_without_a_broadcast_is_stock(self):
        query = "SELECT g, count(*) FROM fact JOIN tmp USING (k) JOIN week USING (k2) GROUP BY 1"
        self.conn.set({**MODES["parallel"], "bhj.force": "off", "bhj.broadcast_threshold": "0"})
        plan = explain(self.conn, query, "VERBOSE")
        self.conn.set({"bhj.enable": "off"})
        self.assertEqual(plan, explain(self.conn, query, "VERBOSE"))


class Foreign(LeaderCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.remote = bhjtest.Server().start()
        cls.addClassCleanup(cls.remote.destroy)
        cls.remote.psql(
            """CREATE TABLE dim AS SELECT i AS k, i % 5 AS g FROM generate_series(1, 300) i;
               CREATE VIEW broken AS SELECT k, 1 / (g - g) AS g FROM dim"""
        )
        env = cls.remote.env()
        cls.server.psql(
            f"""CREATE EXTENSION postgres_fdw;
                CREATE SERVER remote FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                    host '{env["PGHOST"]}', port '{env["PGPORT"]}', dbname 'postgres',
                    async_capable 'true');
                CREATE USER MAPPING FOR PUBLIC SERVER remote OPTIONS (user '{env["PGUSER"]}');
                CREATE FOREIGN TABLE far (k int, g int) SERVER remote OPTIONS (table_name 'dim');
                CREATE FOREIGN TABLE broken (k int, g int) SERVER remote;
                ANALYZE far""",
            cls.database,
        )

    def test_foreign_table(self):
        self.check("SELECT g, sum(v) FROM fact JOIN far USING (k) WHERE v < 50 GROUP BY 1")
        self.check(
            "SELECT g, name, sum(v) FROM fact JOIN far USING (k) NATURAL JOIN week GROUP BY 1, 2", 2
        )
        self.check("SELECT sum(g) FROM fact JOIN (TABLE far UNION ALL TABLE far) u USING (k)")

    def test_rescan(self):
        self.check(
            """SELECT (SELECT count(*) FROM fact JOIN far USING (k) WHERE g = x)
               FROM generate_series(0, 5) x"""
        )

    def test_not_asked_without_a_probe_row(self):
        self.conn.set(MODES["parallel"])
        query = "SELECT count(g) FROM fact LEFT JOIN broken USING (k) WHERE id + 0 < {}"
        self.assertNotIn("Strategy", collected_by_leader(explain(self.conn, query.format(0)))[0])
        with self.assert_error("22012"):
            self.conn.execute(query.format(2))
