"""bhj beside pg_stat_statements and auto_explain, however and in whichever order they load."""

import json
import unittest

from bhjtest import MODES, Server, find_nodes, ran, rows_of, shared_installation

TABLES = """
    CREATE EXTENSION pg_stat_statements;
    CREATE TABLE dim AS SELECT g AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE fact AS SELECT g % 120 AS k FROM generate_series(1, 50000) g;
    ANALYZE;
"""
STATISTICS = "pg_stat_statements"
LOG_PLANS = {
    "auto_explain.log_level": "notice",
    "auto_explain.log_format": "json",
    "auto_explain.log_analyze": "on",
    "auto_explain.log_buffers": "on",
    "auto_explain.log_verbose": "on",
    "auto_explain.log_min_duration": "0",
}

# Each query, the settings that it runs with, and the rows that it broadcasts.
QUERIES = (
    ("SELECT w, count(*) FROM fact JOIN dim USING (k) GROUP BY w", MODES["parallel"], 100),
    ("SELECT k FROM fact WHERE k NOT IN (SELECT k FROM dim WHERE w > 0)", MODES["serial"], 86),
    (
        "SELECT /*+ BROADCAST(dim) */ max(w) FROM fact JOIN dim USING (k)",
        {"bhj.broadcast_threshold": "-1"},
        100,
    ),
)


class Modules(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        for module in (STATISTICS, "auto_explain"):
            if not list(shared_installation().path("PKGLIBDIR").glob(f"{module}.*")):
                raise unittest.SkipTest(f"this PostgreSQL has no {module}")
        cls.server = Server().start()
        cls.addClassCleanup(cls.server.destroy)
        cls.server.psql(TABLES)

    def check(self, shared, session="", load=()):
        self.server.configure(
            {"shared_preload_libraries": shared, "session_preload_libraries": session}
        )
        self.server.restart()
        for query, settings, broadcast_rows in QUERIES:
            with self.subTest(query), self.server.connect() as conn:
                for library in load:
                    conn.execute(f"LOAD '{library}'")
                conn.set({**settings, "pg_stat_statements.track_planning": "on"})
                conn.execute("SELECT pg_stat_statements_reset()")
                stock = rows_of(conn, query, False)
                conn.set(LOG_PLANS)
                result = conn.execute(query)
                self.assertCountEqual(result.rows, stock)

                (notice,) = result.notices
                plan = json.loads(notice.message.partition("plan:")[2])["Plan"]
                self.assertTrue(ran(plan))
                (exchange,) = find_nodes(plan, "BroadcastExchange")
                self.assertEqual(exchange["Broadcast Rows"], broadcast_rows)

                # Both runs belong to one entry, also where bhj rewrites the query.
                counted = conn.rows(
                    "SELECT calls, rows FROM pg_stat_statements WHERE query LIKE '%FROM fact%'"
                )
                self.assertEqual(counted, [("2", str(2 * len(stock)))])
        self.assertEqual(self.server.faults(), [])

    def test_shared_first(self):
        self.check(f"bhj, {STATISTICS}, auto_explain")

    def test_shared_last(self):
        self.check(f"auto_explain, {STATISTICS}, bhj")

    def test_session_first(self):
        self.check(STATISTICS, session="bhj, auto_explain")

    def test_session_last(self):
        self.check(STATISTICS, session="auto_explain, bhj")

    def test_load_first(self):
        self.check(STATISTICS, load=("bhj", "auto_explain"))

    def test_load_last(self):
        self.check(STATISTICS, load=("auto_explain", "bhj"))
