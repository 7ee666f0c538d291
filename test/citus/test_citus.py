"""Joins on the shards and on the coordinator of a Citus cluster."""

import bhjtest
from bhjtest import MODES, explain, find_nodes
from bhjtest.citus import CitusTestCase, on_shards

TABLES = """
    CREATE TABLE dim AS SELECT nullif(g, 50) AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE wide AS SELECT g AS id, md5(g::text) AS label FROM generate_series(1, 40000) g;
    CREATE TABLE fact AS SELECT g AS id, nullif(g % 120, 7) AS k FROM generate_series(1, 50000) g;
    CREATE TABLE extra AS SELECT g * 3 AS id, g % 5 AS v FROM generate_series(1, 9000) g;
    CREATE TABLE own AS TABLE dim;
    CREATE TABLE managed AS TABLE dim;
    SELECT create_reference_table('dim'), create_reference_table('wide');
    SELECT create_distributed_table('fact', 'id'), create_distributed_table('extra', 'id');
    SELECT citus_add_local_table_to_metadata('managed');
    CREATE VIEW joined AS SELECT id, w FROM fact JOIN dim USING (k);
    CREATE FUNCTION listed() RETURNS SETOF int STABLE LANGUAGE sql
        AS 'SELECT k FROM dim WHERE w = 1';
    ANALYZE;
"""
FORCED = {mode: settings for mode, settings in MODES.items() if settings}
SERIAL = MODES["serial"]
STAR = "SELECT w, count(*), sum(id) FROM fact f JOIN dim d USING (k) GROUP BY w"
EXCHANGE = "BroadcastExchange"


def values(plan, node, key):
    return {found[key] for found in find_nodes(plan, node)}


class Shards(CitusTestCase):
    setup_sql = TABLES
    server_settings = {"citus.explain_all_tasks": "on"}

    def assert_joins(self, join_type, query):
        for mode, settings in FORCED.items():
            with self.subTest(query=query, mode=mode):
                plan = self.assert_same_on_shards(query, settings)
                self.assertIn(join_type, values(plan, bhjtest.JOIN, "Join Type"))

    def assert_joins_of_every_kind(self, side, key):
        match = f"SELECT FROM {side} s WHERE s.{key} = f.{key}"
        self.assert_joins(
            "Inner", f"SELECT count(*), sum(f.k) FROM fact f JOIN {side} s USING ({key})"
        )
        self.assert_joins(
            "Left", f"SELECT * FROM fact f LEFT JOIN {side} s USING ({key}) WHERE f.k < 3"
        )
        self.assert_joins("Anti", f"SELECT sum(id) FROM fact f WHERE NOT EXISTS ({match})")
        self.assert_joins(
            "Semi",
            f"SELECT sum(id) FROM fact f WHERE EXISTS ({match} AND s.{key} > f.k - 5 + f.id % 9)",
        )

    def test_reference_tables(self):
        self.assert_joins_of_every_kind("dim", "k")
        self.assert_joins(
            "Anti", "SELECT sum(id) FROM fact WHERE k NOT IN (SELECT k FROM dim WHERE w = 2)"
        )

    def test_colocated_tables(self):
        self.assert_joins_of_every_kind("extra", "id")

    def test_intermediate_results(self):
        self.assert_joins_of_every_kind("(SELECT id FROM extra ORDER BY id LIMIT 500)", "id")

    def test_a_local_table_is_sent_to_the_shards(self):
        self.assert_joins("Inner", STAR.replace("dim", "own"))

    def test_an_intermediate_result_has_its_own_size(self):
        query = """WITH c AS MATERIALIZED (SELECT id AS k FROM fact ORDER BY 1 LIMIT 20000)
                   SELECT count(*) FROM fact LEFT JOIN c USING (k) WHERE c.k IS NULL"""
        plan = self.assert_same_on_shards(query, SERIAL)
        self.assertEqual(values(plan, EXCHANGE, "Estimate Basis"), {"corrected row count"})

    def test_every_shard_chooses_bhj_unasked(self):
        plan = self.assert_same_on_shards(STAR, {})
        self.assertEqual(len(find_nodes(plan, "BatchAggregate")), 4)
        self.assertEqual(values(plan, EXCHANGE, "Strategy"), {"broadcast"})
        self.assertIn("Broadcast Size", str(self.conn.rows(f"EXPLAIN ANALYZE {STAR}")))

    def test_parallel_workers(self):
        plan = self.assert_same_on_shards(STAR, MODES["no leader"])
        self.assertEqual(values(plan, bhjtest.JOIN, "Parallel Aware"), {True})
        self.assertGreater(max(values(plan, "Gather", "Workers Launched")), 0)

    def test_workers_are_started_only_for_a_large_saving(self):
        # Core would take workers at either price.
        settings = {"min_parallel_table_scan_size": 0, "cpu_operator_cost": 0.1}
        for price, wanted in ((1, True), (50, False)):
            plan = self.assert_same_on_shards(STAR, {**settings, "parallel_setup_cost": price})
            self.assertEqual(values(plan, bhjtest.JOIN, "Parallel Aware"), {wanted})
        with on_shards(self.conn, {**settings, "parallel_setup_cost": 50, "bhj.enable": "off"}):
            self.assertIn("Workers Planned", str(explain(self.conn, STAR)))

    def test_fallback(self):
        query = "SELECT count(*), max(label) FROM fact LEFT JOIN wide USING (id)"
        for mode, settings in FORCED.items():
            with self.subTest(mode=mode):
                tight = {**settings, "work_mem": "64kB", "bhj.broadcast_threshold": "64kB"}
                plan = self.assert_same_on_shards(query, tight)
                self.assertEqual(values(plan, EXCHANGE, "Strategy"), {"partitioned"})
        with self.assert_error("54000"), on_shards(self.conn, {**tight, "bhj.adaptive": "off"}):
            self.conn.execute(query)

    def test_repartitioned_join(self):
        query = "SELECT count(*), sum(v) FROM fact f JOIN extra e ON e.id = f.k"
        self.conn.set({"citus.enable_repartition_joins": "on"})
        self.assert_same_rows(query)

    def assert_same_rows(self, *statements):
        outcomes = []
        for settings in ({"bhj.enable": "off"}, {}, MODES["parallel"]):
            with on_shards(self.conn, settings):
                results = [self.conn.execute(statement) for statement in statements]
            outcomes.append([(r.status, sorted(r.rows, key=str), r.notices) for r in results])
        self.assertEqual(outcomes[1:], [outcomes[0]] * 2)

    def test_writes(self):
        for statement in (
            "INSERT INTO extra SELECT id, w FROM fact JOIN dim USING (k)",
            "INSERT INTO extra SELECT w, count(*) FROM fact JOIN dim USING (k) GROUP BY w",
            "UPDATE extra e SET v = w FROM dim d WHERE d.k = e.v",
            "DELETE FROM extra WHERE v NOT IN (SELECT w FROM dim WHERE w > 2)",
            "MERGE INTO extra e USING joined j ON e.id = j.id WHEN MATCHED THEN UPDATE SET v = w",
        ):
            with self.subTest(statement):
                self.assert_same_rows(statement, "SELECT count(*), sum(id), sum(v) FROM extra")

    def test_coordinator_is_left_alone(self):
        for query in (
            "SELECT /*+ MERGE(absent) */ count(*) FROM fact WHERE k NOT IN (SELECT k FROM dim)",
            "SELECT count(*) FROM fact WHERE k NOT IN (SELECT v FROM extra)",
            "SELECT count(*) FROM own WHERE k NOT IN (SELECT v FROM extra)",
            "SELECT count(*) FROM own WHERE k NOT IN (SELECT * FROM listed())",
            "SELECT count(*) FROM own JOIN joined USING (w)",
            "SELECT count(*) FROM own JOIN managed USING (k) JOIN dim USING (k)",
            "SELECT count(*) FROM fact f WHERE EXISTS (SELECT FROM extra e WHERE e.id = f.id)",
            "SELECT * FROM fact JOIN dim USING (k) WHERE id = 5 FOR UPDATE OF fact",
            "WITH c AS MATERIALIZED (SELECT a.k FROM own a JOIN own b USING (w))"
            " SELECT count(*) FROM fact JOIN c USING (k)",
        ):
            with self.subTest(query):
                self.assert_same_rows(query)

    def test_local_joins_on_the_coordinator(self):
        self.assert_same_in_all_modes("SELECT * FROM own a JOIN own b USING (k)")
        self.assert_same_in_all_modes("SELECT * FROM own WHERE k NOT IN (SELECT w FROM own)")

    def test_a_worker_can_coordinate(self):
        with self.cluster.workers[0].connect() as self.conn:
            plan = self.assert_same_on_shards(STAR, SERIAL)
        self.assertEqual(len(find_nodes(plan)), 4)

    def test_prepared_statement_follows_the_setting(self):
        self.conn.execute(f"PREPARE p (int) AS {STAR} HAVING count(*) > $1")
        with on_shards(self.conn, {"bhj.enable": "off"}):
            stock = sorted(self.conn.rows("EXECUTE p (0)"))
        for enable in ("on", "off") * 4:  # Long enough for a generic plan.
            with on_shards(self.conn, {"bhj.enable": enable}):
                self.assertEqual(sorted(self.conn.rows("EXECUTE p (0)")), stock)
                plan = str(self.conn.rows("EXPLAIN EXECUTE p (0)"))
            self.assertEqual(bhjtest.JOIN in plan, enable == "on")

    def test_advice_is_left_to_shards(self):
        rows = self.conn.rows("SELECT relation, reason FROM bhj.advise($1) ORDER BY 1", STAR)
        self.assertEqual([relation for relation, _ in rows], ["dim", "fact"])
        self.assertTrue(all("its shards decide" in reason for _, reason in rows))

    def test_settings_reach_shards(self):
        for settings in ({"bhj.enable": "off"}, {"bhj.broadcast_threshold": -1}):
            with self.subTest(settings), on_shards(self.conn, settings):
                self.assertEqual(len(find_nodes(explain(self.conn, STAR), "Hash Join")), 4)

    def test_a_databases_settings_reach_shards(self):
        self.conn.execute("ALTER DATABASE postgres SET bhj.enable = off")
        self.addCleanup(self.conn.execute, "ALTER DATABASE postgres RESET bhj.enable")
        self.assertEqual(len(find_nodes(explain(self.connect(), STAR), "Hash Join")), 4)

    def test_hints_reach_shards(self):
        for hint, node in (
            ("MERGE(dim, absent)", "Merge Join"),
            ("SHUFFLE_HASH(d) BROADCAST(wide)", "Hash Join"),
            ("BROADCAST(public.dim)", EXCHANGE),
        ):
            settings = {"bhj.hints": hint, "bhj.broadcast_threshold": -1}
            with self.subTest(hint):
                self.assert_same_on_shards(STAR, settings, node)
                with on_shards(self.conn, settings):
                    self.assertEqual(self.conn.execute(STAR).notices, [])
        for worker in self.cluster.workers:
            self.assertNotIn("cannot follow", worker.log.read_text())

    def test_columnar_tables(self):
        self.conn.execute("CREATE EXTENSION IF NOT EXISTS citus_columnar")
        for name in ("fact", "dim"):
            for prefix in ("local", "spread"):
                self.conn.execute(f"CREATE TABLE {prefix}_{name} USING columnar AS TABLE {name}")
        self.conn.execute("SELECT create_distributed_table('spread_fact', 'id')")
        self.conn.execute("SELECT create_reference_table('spread_dim')")
        self.conn.execute("CREATE TABLE own_fact AS TABLE fact; ANALYZE")
        for fact, dim in (
            ("local_fact", "own"),
            ("own_fact", "local_dim"),
            ("local_fact", "local_dim"),
            ("spread_fact", "dim"),
            ("fact", "spread_dim"),
            ("spread_fact", "spread_dim"),
        ):
            self.assert_joins("Inner", STAR.replace("fact", fact).replace("dim", dim))
            query = f"SELECT id, w FROM {fact} LEFT JOIN {dim} USING (k) WHERE id < 900"
            self.assert_joins("Left", query)
            with self.conn.settings({"columnar.enable_custom_scan": "off"}):
                self.assert_joins("Left", query)


class SetUp(CitusTestCase):
    def loaded(self):
        """Whether a new connection to each node has the library, and the extension."""
        query = """SELECT (SELECT count(*) FROM pg_settings WHERE name = 'bhj.enable'),
                          (SELECT count(*) FROM pg_extension WHERE extname = 'bhj')"""
        return {node.psql(query).strip() for node in self.cluster.nodes}

    def test_the_coordinator_sets_up_all_nodes(self):
        self.assertEqual(self.loaded(), {"1|1"})
        for statement, expected in (
            ("SELECT bhj.preload(false)", "0|1"),
            ("SELECT bhj.preload()", "1|1"),
            ("DROP EXTENSION bhj", "0|0"),
            ("CREATE EXTENSION bhj; SELECT bhj.preload()", "1|1"),
        ):
            self.conn.execute(statement)
            self.assertEqual(self.loaded(), {expected}, statement)

    def test_a_worker_that_is_added_later(self):
        self.cluster.add_worker()
        self.assertEqual(self.loaded(), {"1|1"})
