"""EXPLAIN in every format, and the counters of all processes.  sql/explain.sql has the text."""

import json
import re
from xml.etree import ElementTree

import bhjtest
from bhjtest import explain, find_nodes
from forced import ForcedCase

QUERY = """
    SELECT label, sum(id) FROM fact f JOIN dim d ON d.k = f.k AND f.id > d.k * 10
    WHERE f.id % 2 = 0 AND d.k < 90 GROUP BY label"""
PLANNED = ["Join Type", "Hash Cond", "Join Filter", "Group Key", "Estimated Size", "Estimate Basis"]
MEASURED = ["Strategy", "Table Layout", "Broadcast Rows", "Broadcast Size", "Collect Time"]
MEASURED += ["Build Time", "Rows Removed by Filter", "Rows Removed by Join Filter"]


class Explain(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || g % 5 AS label FROM generate_series(0, 99) g;
        CREATE TABLE fact AS SELECT g AS id, g % 100 AS k FROM generate_series(1, 30000) g;
        VACUUM ANALYZE;
    """

    def text(self, options):
        return "\n".join(line for line, in self.conn.rows(f"EXPLAIN ({options}) {QUERY}"))

    def test_keys_in_every_format(self):
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for analyze in ("on", "off"):
                options = f"ANALYZE {analyze}, VERBOSE, BUFFERS, SETTINGS, FORMAT "
                nodes = bhjtest.walk(json.loads(self.text(options + "JSON"))[0]["Plan"])
                elements = ElementTree.fromstring(self.text(options + "XML")).iter()
                for keys in (
                    {key for node in nodes for key in node},
                    {e.tag.partition("}")[2].replace("-", " ") for e in elements},
                    set(re.findall(r"^ *([\w ]+):", self.text(options + "YAML"), re.M)),
                    set(re.findall(r"^ *([\w ]+):", self.text(options + "TEXT"), re.M)),
                ):
                    self.assertLessEqual(set(PLANNED), keys)
                    if analyze == "on":
                        self.assertLessEqual(set(MEASURED), keys)
                    else:
                        self.assertNotIn("Broadcast Rows", keys)

    def test_options_that_hide_what_varies(self):
        self.assertNotRegex(
            self.text("ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF"), "Estimated Size|Time"
        )

    def test_settings(self):
        self.conn.set({"bhj.broadcast_threshold": "1MB"})
        self.assertIn("bhj.broadcast_threshold = '1MB'", self.text("SETTINGS"))

    def test_counters_cover_all_processes(self):
        pages = int(self.conn.value("SELECT pg_relation_size('fact') / 8192"))
        joined = int(
            self.conn.value(f"SELECT sum(n) FROM ({QUERY.replace('sum(id)', 'count(*) n')}) s")
        )
        for mode in ("serial", "parallel", "no leader"):
            self.mode(mode)
            plan = explain(self.conn, QUERY, "ANALYZE, BUFFERS")
            (join,) = find_nodes(plan)
            scan, exchange = join["Plans"]
            loops = join["Actual Loops"]
            removed = scan["Rows Removed by Filter"] + scan["Rows Removed by Key Filter"]
            self.assertAlmostEqual((scan["Actual Rows"] + removed) * loops, 30000, delta=2 * loops)
            self.assertAlmostEqual(join["Actual Rows"] * loops, joined, delta=loops)
            self.assertAlmostEqual(join["Rows Removed by Join Filter"] * loops, 200, delta=10)
            self.assertGreaterEqual(scan["Shared Hit Blocks"] + scan["Shared Read Blocks"], pages)
            self.assertEqual((exchange["Strategy"], exchange["Broadcast Rows"]), ("broadcast", 90))

    def test_append_counts_rows_not_batches(self):
        self.mode("serial")
        plan = explain(
            self.conn,
            "SELECT max(label) FROM (TABLE fact UNION ALL TABLE fact) f LEFT JOIN dim USING (k)",
        )
        self.assertEqual([node["Actual Rows"] for node in find_nodes(plan, "Append")], [60000])

    def test_fields_of_a_record_in_an_aggregate(self):
        rows = "SELECT k, r FROM fact, LATERAL (SELECT k % 3 AS a, id AS b) r"
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for source in (f"({rows} OFFSET 0) s", "s"):
                for call in ("sum((r).b)", "count(*) FILTER (WHERE (r).b > 0)", "GROUPING((r).a)"):
                    query = (
                        f"WITH s AS MATERIALIZED ({rows}) SELECT {call}"
                        f" FROM {source} JOIN dim USING (k) GROUP BY (r).a"
                    )
                    plan = str(self.conn.rows(f"EXPLAIN (VERBOSE) {query}"))
                    self.assertIn("BatchAggregate", plan)
                    self.assertNotRegex(plan, r"\)\.f\d")

    def test_table_statistics(self):
        counters = (
            "SELECT seq_scan, seq_tup_read FROM pg_stat_xact_user_tables WHERE relname = 'fact'"
        )
        self.mode("serial")
        self.conn.execute("BEGIN")
        self.assertTrue(bhjtest.ran(explain(self.conn, QUERY), "BatchScan"))
        self.assertEqual(self.conn.rows(counters), [("1", "30000")])
