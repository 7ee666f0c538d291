"""What an operator's tools see of bhj: plans, waits, table statistics and the catalog."""

import json
import re
import time
from xml.etree import ElementTree

import bhjtest
from bhjtest import MODES, ROOT, explain, find_nodes, walk

TABLES = """
    CREATE TABLE dim AS SELECT g AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE fact WITH (autovacuum_enabled = off) AS
        SELECT g % 120 AS k, g AS n FROM generate_series(1, 50000) g;
    VACUUM ANALYZE;
"""
QUERY = "SELECT w, sum(n) FROM fact JOIN dim USING (k) WHERE n > 10 AND n <> w GROUP BY w"
NODES = {"BatchAggregate", "BroadcastHashJoin", "BatchScan", "BroadcastExchange"}


def bhj_nodes(plan):
    return [node for node in walk(plan) if node["Node Type"] == "Custom Scan"]


def without_repeats(pairs):
    keys = [key for key, _ in pairs]
    assert len(set(keys)) == len(keys), f"a key is repeated in {keys}"
    return dict(pairs)


class Plans(bhjtest.TestCase):
    setup_sql = TABLES

    def plans(self, options):
        for mode in ("serial", "parallel", "no leader"):
            with self.conn.settings(MODES[mode]):
                text = self.conn.value(f"EXPLAIN ({options}, FORMAT JSON) {QUERY}")
            plan = json.loads(text, object_pairs_hook=without_repeats)[0]["Plan"]
            self.assertEqual({node["Custom Plan Provider"] for node in bhj_nodes(plan)}, NODES)
            yield plan

    def test_json_has_the_shape_of_a_hash_join(self):
        numbers = ("Startup Cost", "Total Cost", "Plan Rows", "Plan Width")
        numbers += ("Actual Startup Time", "Actual Total Time", "Actual Rows", "Actual Loops")
        for plan in self.plans("ANALYZE, VERBOSE, BUFFERS"):
            for node in bhj_nodes(plan):
                for key in numbers:
                    self.assertIsInstance(node[key], (int, float), key)
                self.assertIsInstance(node["Output"], list)
                children = [child["Parent Relationship"] for child in node.get("Plans", ())]
                expected = {"BatchScan": [], "BroadcastHashJoin": ["Outer", "Inner"]}
                self.assertEqual(children, expected.get(node["Custom Plan Provider"], ["Outer"]))
            (join,) = find_nodes(plan)
            self.assertEqual(join["Join Type"], "Inner")
            self.assertEqual(join["Hash Cond"], "(fact.k = dim.k)")
            scan, exchange = join["Plans"]
            self.assertEqual((scan["Relation Name"], scan["Schema"]), ("fact", "public"))
            for key in ("Estimated Size", "Broadcast Size", "Collect Time", "Build Time"):
                self.assertIsInstance(exchange[key], (int, float), key)

    def test_buffers_include_the_children(self):
        def blocks(node):
            return node["Shared Hit Blocks"] + node["Shared Read Blocks"]

        pages = int(self.conn.value("SELECT relpages FROM pg_class WHERE relname = 'fact'"))
        for plan in self.plans("ANALYZE, BUFFERS"):
            self.assertGreaterEqual(blocks(find_nodes(plan)[0]["Plans"][0]), pages)
            for node in bhj_nodes(plan):
                self.assertGreaterEqual(blocks(node), sum(map(blocks, node.get("Plans", ()))))

    def test_costs_and_timing_off(self):
        for plan in self.plans("ANALYZE, COSTS OFF, TIMING OFF"):
            keys = {key for node in bhj_nodes(plan) for key in node}
            self.assertIn("Broadcast Size", keys)
            self.assertEqual([k for k in keys if re.search("Time|Cost|Estimated", k)], [])

    def test_xml(self):
        self.conn.set(MODES["parallel"])
        tree = ElementTree.fromstring(self.conn.value(f"EXPLAIN (ANALYZE, FORMAT XML) {QUERY}"))
        self.assertEqual({each.text for each in tree.findall(".//{*}Custom-Plan-Provider")}, NODES)

    def test_settings(self):
        changed = {"bhj.broadcast_threshold": "2MB", "bhj.adaptive": "off"}
        self.conn.set(changed)
        shown = json.loads(self.conn.value(f"EXPLAIN (SETTINGS, FORMAT JSON) {QUERY}"))[0]
        self.assertEqual({k: v for k, v in shown["Settings"].items() if "bhj" in k}, changed)


class Activity(bhjtest.TestCase):
    setup_sql = f"""{TABLES}
        CREATE FUNCTION dim_keys() RETURNS TABLE (k int) LANGUAGE plpgsql STABLE PARALLEL SAFE
        AS 'BEGIN RETURN QUERY SELECT dim.k FROM dim; END';
    """

    def test_waiting_for_a_broadcast(self):
        """One process is held up as it collects, and the others wait for it."""
        name = "BhjBroadcast" if self.server.installation.version >= 17 else "Extension"
        locker, runner = self.connect(), self.connect(settings=MODES["parallel"])
        locker.execute("BEGIN; LOCK dim")
        runner.send("SELECT /*+ BROADCAST(d) */ count(*) FROM fact JOIN dim_keys() d USING (k)")
        waits = (
            "SELECT wait_event_type, wait_event FROM pg_stat_activity WHERE $1 IN (pid, leader_pid)"
        )
        deadline = time.monotonic() + 60
        while ("Extension", name) not in (seen := self.conn.rows(waits, runner.pid)):
            self.assertLess(time.monotonic(), deadline, seen)
            time.sleep(0.02)
        locker.execute("COMMIT")
        self.assertEqual(runner.wait().rows, [("41680",)])

    def test_scans_are_counted(self):
        def counts(enable):
            self.conn.set({"bhj.enable": enable})
            self.conn.execute("SELECT pg_stat_force_next_flush()")
            self.conn.execute("SELECT pg_stat_reset()")
            self.assertEqual(bhjtest.ran(explain(self.conn, QUERY), "BatchScan"), enable == "on")
            self.conn.execute("SELECT pg_stat_force_next_flush()")
            return self.conn.rows(
                "SELECT seq_scan, seq_tup_read FROM pg_stat_user_tables WHERE relname = 'fact'"
            )[0]

        self.conn.set(MODES["serial"])
        self.assertEqual([counts("off"), counts("on")], [("1", "50000")] * 2)
        # Each process that gets to start counts a scan.
        self.conn.set(MODES["parallel"])
        self.assertEqual([counts("off")[1], counts("on")[1]], ["50000"] * 2)


class Catalog(bhjtest.TestCase):
    def test_every_object_has_a_comment(self):
        # A view's row type and its array type are members since 17, and are not objects of ours.
        comments = self.conn.rows(
            """
            WITH bhj AS (SELECT * FROM pg_extension WHERE extname = 'bhj')
            SELECT pg_describe_object(classid, objid, 0), description
            FROM (SELECT classid, objid FROM pg_depend, bhj
                  WHERE refobjid = bhj.oid AND deptype = 'e' AND classid <> 'pg_type'::regclass
                  UNION SELECT 'pg_extension'::regclass, oid FROM bhj
                  UNION SELECT 'pg_namespace'::regclass, extnamespace FROM bhj) objects
            LEFT JOIN pg_description ON (classoid, objoid) = (classid, objid)
            """
        )
        self.assertIn("view bhj.stats", dict(comments))
        self.assertEqual([name for name, comment in comments if not comment], [])

    def assert_documented(self, page, names):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        self.assertTrue(names)
        self.assertEqual([name for name in names if name not in text], [])

    def test_settings_are_documented(self):
        rows = self.conn.rows("SELECT name FROM pg_settings WHERE name LIKE 'bhj.%'")
        self.assert_documented("settings.md", [f"`{name}`" for name, in rows])

    def test_functions_are_documented(self):
        rows = self.conn.rows(
            "SELECT proname FROM pg_proc WHERE pronamespace = 'bhj'::regnamespace"
        )
        self.assert_documented("functions.md", [f"`bhj.{name}(" for name, in rows])

    def test_plan_keys_are_documented(self):
        source = "".join(path.read_text() for path in ROOT.glob("src/executor/*.c"))
        keys = re.findall(r'(?:ExplainProperty|bhj_explain_)\w+\(\s*"([^"]+)"', source)
        self.assert_documented("plans.md", [f"`{key}`" for key in keys])

    def test_refusals_are_documented(self):
        source = "".join(path.read_text() for path in ROOT.glob("src/planner/join_*.c"))
        reasons = re.findall(r'(?:return|\?|refusal =|REFUSAL) "(\S+ [^"]+)"', source)
        # This one only cuts planning short; bhj.advise() words it differently.
        self.assert_documented("why-not.md", set(reasons) - {"another plan is cheaper"})
