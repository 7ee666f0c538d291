"""BatchAggregate with more groups than its memory holds."""

import bhjtest
from bhjtest import find_nodes
from forced import ForcedCase

NODE = "BatchAggregate"
JOIN = "many LEFT JOIN dim USING (k)"
TIGHT = {"work_mem": "64kB", "hash_mem_multiplier": 1}


def digest(query):
    return f"SELECT count(*), sum(hashtext(s::text)) FROM ({query}) s"


class ManyGroups(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || nullif(g % 5, 0) AS label, g % 3 AS small
            FROM generate_series(1, 20) g;
        CREATE TABLE many AS SELECT g AS id, g % 23 AS k FROM generate_series(1, 60000) g;
        ANALYZE;
        CREATE FUNCTION memory_at(id int) RETURNS int8 STABLE LANGUAGE sql AS $$
            SELECT sum(total_bytes) FROM pg_backend_memory_contexts
            WHERE name IN ('bhj groups', 'bhj rows', 'ExprContext') $$;
    """

    def aggregate_of(self, query):
        (node,) = find_nodes(self.assert_same_as_stock(digest(query), NODE), NODE)
        return node

    def test_partial_groups_are_given_early(self):
        # money cannot be hashed, so core has to finalize.
        query = (
            f"SELECT count(*), avg(id::int8), sum(id * 0.5), max(label) FROM {JOIN}"
            " GROUP BY (id % 9000)::money"
        )
        for work_mem, flushes in (("64MB", False), ("256kB", True)):
            self.mode("serial", {"work_mem": work_mem})
            self.assertEqual(self.aggregate_of(query)["Early Flushes"] > 0, flushes)

    def test_complete_groups_come_in_passes(self):
        aggregates = "count(*), avg(id::int8), sum(id * 0.5), max(label), stddev(id)"
        for query in (
            f"SELECT id % 9000, {aggregates} FROM {JOIN} GROUP BY 1",
            f"SELECT md5((id / 2)::text), label, {aggregates} FROM {JOIN} GROUP BY 1, 2",
            f"SELECT nullif(id % 9000, 8999), label, GROUPING(label), {aggregates} FROM {JOIN}"
            " GROUP BY CUBE (1, 2)",
            f"SELECT count(DISTINCT id / 3), count(DISTINCT id::text) FROM {JOIN}",
            f"SELECT id % 7000, count(DISTINCT id / 9000), sum(small) FROM {JOIN} GROUP BY 1",
            f"SELECT DISTINCT id % 9000, label FROM {JOIN}",
        ):
            for settings, spills in (({"work_mem": "256MB"}, False), (TIGHT, True)):
                with self.subTest(query):
                    self.mode("serial", settings)
                    self.assertEqual(self.aggregate_of(query)["Disk Usage"] > 0, spills)

    def test_compression_resumes_after_rows_that_did_not_shrink(self):
        key = "CASE WHEN id < 15000 THEN sha512(int4send(id)) ELSE lpad(id::text, 500)::bytea END"
        disk = {}
        for compress in ("on", "off"):
            self.mode("serial", {**TIGHT, "bhj.compress": compress})
            disk[compress] = self.aggregate_of(f"SELECT DISTINCT {key} FROM {JOIN}")["Disk Usage"]
        self.assertLess(disk["on"], disk["off"] / 4)

    def test_keys_that_make_buckets_are_expected_to_fit(self):
        self.conn.set({**TIGHT, "max_parallel_workers_per_gather": 0})
        for key, few in (
            ("lower(left(id::text, 2))", True),
            ("id / 1000 * 1000", True),
            ("lower(id::text)", False),
            ("left(k::text, 1) || id", False),
        ):
            with self.conn.settings({"bhj.force": "on"}):
                query = f"SELECT count(*) FROM {JOIN} WHERE small IS NULL OR id > 0 GROUP BY {key}"
                (node,) = find_nodes(bhjtest.explain(self.conn, query, ""), NODE)
            self.assertEqual(node["Total Cost"] - node["Startup Cost"] < 100, few, key)

    def test_equal_keys_meet_in_one_pass(self):
        self.mode("serial", {**TIGHT, "cpu_operator_cost": 0})
        for key in ("round(id % 9000, id % 7) + 0 * id", "(id % 9000 || repeat(' ', k))::bpchar"):
            node = self.aggregate_of(f"SELECT count(*), sum(small) FROM {JOIN} GROUP BY {key}")
            self.assertGreater(node["Disk Usage"], 0)

    def test_rescan_in_the_middle_of_the_passes(self):
        self.mode("serial", TIGHT)
        inner = f"SELECT count(DISTINCT small) FROM {JOIN} WHERE id > n GROUP BY id LIMIT n"
        node = self.aggregate_of(
            f"SELECT (SELECT count(*) FROM ({inner}) s)"
            " FROM (VALUES (1), (5000), (50000), (2)) v (n)"
        )
        self.assertEqual(node["Actual Loops"], 4)
        self.assertGreater(node["Disk Usage"], 0)

    def test_groups_stay_within_hash_memory(self):
        self.mode("serial", {"work_mem": "1MB", "hash_mem_multiplier": 1})
        for key in ("id", "id::int8 * id", "md5(id::text)", "id::money"):
            query = (
                "SELECT max(used), max(s) FROM (SELECT sum(small * 0.5) AS s, "
                "max(memory_at(id)) FILTER (WHERE id % 1000 = 0) AS used "
                f"FROM {JOIN} GROUP BY {key}) s"
            )
            self.assertTrue(find_nodes(bhjtest.explain(self.conn, query, ""), NODE))
            self.assertLess(int(self.conn.rows(query)[0][0]), 1.25 * 2**20, key)

    def test_large_states_and_keys_stay_within_hash_memory(self):
        self.conn.execute(
            """CREATE TABLE long AS SELECT k, repeat(k::text, 1000) AS body FROM dim;
            CREATE VIEW longer AS SELECT k, repeat(body, 50) AS body FROM long OFFSET 0;
            ANALYZE long"""
        )
        self.mode("serial", {"work_mem": "4MB", "hash_mem_multiplier": 1})
        for value, keys in (
            ("max(body)", "id"),
            ("max(body)", "id::money"),
            ("body", "id::money, body"),
        ):
            query = (
                f"SELECT max(used), max(length(v)) FROM (SELECT {value} AS v, "
                "max(memory_at(id)) FILTER (WHERE id % 20 = 0) AS used "
                f"FROM many LEFT JOIN longer USING (k) WHERE id < 1400 GROUP BY {keys}) s"
            )
            with self.subTest(keys):
                self.assertTrue(find_nodes(bhjtest.explain(self.conn, query, ""), NODE))
                self.assertLess(int(self.conn.rows(query)[0][0]), 10 * 2**20)
