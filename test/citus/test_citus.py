"""bhj in a Citus cluster of a coordinator and two workers.  Skipped without Citus."""

import os
import unittest

import bhjtest
from bhjtest.server import PORT

TABLES = """
    CREATE TABLE dim AS SELECT g AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE fact AS SELECT g AS id, g % 120 AS k FROM generate_series(1, 50000) g;
    SELECT create_reference_table('dim'), create_distributed_table('fact', 'id', shard_count => 4);
    ANALYZE dim, fact;
"""


class Citus(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        installation = bhjtest.shared_installation()
        if not (installation.path("SHAREDIR") / "extension/citus.control").exists():
            problem = f"Citus is not installed in the PostgreSQL of {installation.pg_config}"
            required = os.environ.get("BHJ_REQUIRE_CITUS") == "1"
            raise (bhjtest.HarnessError if required else unittest.SkipTest)(problem)
        cls.coordinator, *cls.workers = (cls.start_node() for _ in range(3))
        with cls.coordinator.connect() as conn:
            call = "SELECT citus_set_coordinator_host($1, $2)"
            conn.execute(call, cls.coordinator.directory, PORT)
            for worker in cls.workers:
                conn.execute("SELECT citus_add_node($1, $2)", worker.directory, PORT)
        cls.coordinator.psql(TABLES)

    @classmethod
    def start_node(cls):
        """Nodes reach each other, and themselves, through their Unix sockets."""
        node = bhjtest.Server(extension=False)
        cls.addClassCleanup(node.destroy)
        node.settings.update(
            {
                "shared_preload_libraries": "citus",
                "citus.local_hostname": node.directory,
                "citus.enable_statistics_collection": "off",
                "citus.propagate_set_commands": "local",
            }
        )
        node.start().psql("CREATE EXTENSION citus; CREATE EXTENSION bhj;")
        return node

    def test_shard_queries_use_bhj(self):
        query = "SELECT w, count(*), sum(id) FROM fact JOIN dim USING (k) GROUP BY w ORDER BY w"
        with self.coordinator.connect() as conn:
            conn.execute("BEGIN")
            conn.execute("SET LOCAL bhj.enable = off")
            stock = conn.rows(query)
            conn.execute("SET LOCAL bhj.enable = on")
            conn.execute("SET LOCAL bhj.force = on")
            self.assertEqual(conn.rows(query), stock)
            self.assertIn(bhjtest.JOIN, str(conn.rows(f"EXPLAIN ANALYZE {query}")))
        self.assertEqual(
            [f for node in (self.coordinator, *self.workers) for f in node.faults()], []
        )

    def test_coordinator_is_left_alone(self):
        query = "SELECT /*+ MERGE(absent) */ count(*) FROM fact WHERE k NOT IN (SELECT k FROM dim)"
        with self.coordinator.connect() as conn:
            stock = bhjtest.rows_of(conn, query, False)
            conn.set({"bhj.force": "on"})
            result = conn.execute(query)
            self.assertEqual((result.rows, result.notices), (stock, []))
            conn.execute("CREATE TEMP TABLE own AS SELECT generate_series(1, 100) AS k")
            bhjtest.same_as_stock(conn, "SELECT * FROM own a JOIN own b USING (k)")

    def test_advice_is_left_to_shards(self):
        query = "SELECT count(*) FROM fact JOIN dim USING (k)"
        with self.coordinator.connect() as conn:
            rows = conn.rows("SELECT relation, reason FROM bhj.advise($1) ORDER BY 1", query)
        self.assertEqual([relation for relation, _ in rows], ["dim", "fact"])
        self.assertTrue(all("its shards decide" in reason for _, reason in rows))

    def test_an_intermediate_result_has_its_own_size(self):
        query = """WITH c AS MATERIALIZED (SELECT id AS k FROM fact LIMIT 20000)
                   SELECT count(*) FROM fact LEFT JOIN c USING (k) WHERE c.k IS NULL"""
        with self.coordinator.connect() as conn:
            conn.execute("BEGIN")
            conn.execute("SET LOCAL bhj.force = on")
            plan = str(conn.rows(f"EXPLAIN ANALYZE {query}"))
        self.assertIn("Estimate Basis: corrected row count", plan)

    def test_hints_reach_shards(self):
        with self.coordinator.connect() as conn:
            conn.execute("BEGIN")
            conn.execute("SET LOCAL bhj.hints = 'MERGE(dim, absent)'")
            result = conn.execute("EXPLAIN SELECT count(*) FROM fact f JOIN dim d USING (k)")
            self.assertIn("Merge Join", str(result.rows))
            self.assertEqual(result.notices, [])
