"""Skipping the partitions, or the whole probe side, that no build key can match."""

import bhjtest
from bhjtest import MODES, find_nodes

FORCED = ("serial", "parallel", "no leader")


def table(name, scheme, bounds, columns="k int, k2 int", rows="i % 400, i % 10"):
    parts = "".join(
        f"CREATE TABLE {name}_{n} PARTITION OF {name} {bound};" for n, bound in enumerate(bounds)
    )
    return f"""CREATE TABLE {name} ({columns}) PARTITION BY {scheme}; {parts}
               INSERT INTO {name} SELECT {rows} FROM generate_series(1, 20000) i;"""


def ranges(*edges):
    return [f"FOR VALUES FROM ({low}) TO ({high})" for low, high in zip(edges, edges[1:])]


def hashes(modulus):
    return [f"FOR VALUES WITH (MODULUS {modulus}, REMAINDER {n})" for n in range(modulus)]


def lists(*values):
    return [f"FOR VALUES IN ({value})" for value in values]


HUNDREDS = ranges("MINVALUE", 100, 200, 300, "MAXVALUE")


class Pruning(bhjtest.TestCase):
    setup_sql = (
        table("by_range", "RANGE (k)", HUNDREDS)
        + table("small", "RANGE (k)", HUNDREDS, "k smallint, k2 int")
        + table("gaps", "RANGE (k)", [*ranges(0, 100), *ranges(200, 300), "DEFAULT"])
        + table("by_list", "LIST (k2)", [*lists("1, 2", "3", "4, NULL"), "DEFAULT"])
        + table("by_hash", "HASH (k)", hashes(8))
        + table("hash_pair", "HASH (k, k2)", hashes(4))
        + table("pair", "RANGE (k, k2)", ranges("0, 0", "100, 5", "200, 0", "400, 0"))
        + table("computed", "RANGE ((1000 / k))", ranges(0, 10, 2000), rows="1 + i % 400, 0")
        + table("words", "LIST (k)", [*lists("'a'", "'a '", "'b'"), "DEFAULT"], "k varchar",
                "(ARRAY['a', 'a ', 'b', 'c'])[1 + i % 4]")
        + table("padded", "HASH (k)", hashes(4), "k char(5)", "i % 50")
        + table("decimals", "HASH (k)", hashes(4), "k numeric", "i % 50")
        + table("floats", "RANGE (k)", ranges(-50, 0, 50), "k float4", "i % 100 - 50")
        + table("cased", "LIST (k COLLATE \"C\")", lists("'a'", "'A'", "'b'"), "k text",
                "(ARRAY['a', 'A', 'b'])[1 + i % 3]")
        + table("days", "RANGE (k)", ranges("'1999-01-01'", "'2000-01-01'", "'2001-01-01'"),
                "k date", "date '1999-06-01' + i % 400")
        + """
        CREATE TABLE nested (k int, k2 int) PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF nested FOR VALUES FROM (0) TO (200) PARTITION BY LIST (k2);
        CREATE TABLE low_0 PARTITION OF low FOR VALUES IN (0);
        CREATE TABLE low_rest PARTITION OF low DEFAULT;
        CREATE TABLE high (dropped int, k2 int, k int);
        ALTER TABLE high DROP dropped;
        ALTER TABLE nested ATTACH PARTITION high DEFAULT;
        INSERT INTO nested TABLE by_range;
        INSERT INTO by_list VALUES (1, NULL);
        CREATE INDEX ON nested (k2, k);
        CREATE TABLE dim AS SELECT i AS k FROM generate_series(0, 399) i;
        CREATE TABLE plain AS SELECT i % 400 AS k FROM generate_series(1, 100000) i;
        VACUUM ANALYZE"""
    )  # fmt: skip

    def check(self, query, pruned, modes=FORCED):
        for mode in modes:
            # Free tuples would put a Gather between the join and the partitions.
            settings = {**MODES[mode], "parallel_tuple_cost": "0.1"}
            with self.subTest(mode=mode, query=query), self.conn.settings(settings):
                joins = find_nodes(self.assert_same_as_stock(query))
                self.assertEqual(sum(j.get("Partitions Pruned", 0) for j in joins), pruned)

    def check_keys(self, probe, keys, pruned, using="k", columns=None):
        self.conn.execute(
            f"""DROP TABLE IF EXISTS keys;
                CREATE TABLE keys ({columns or using}) AS {keys}; ANALYZE keys"""
        )
        hint = "/*+ BROADCAST(keys) */"
        self.check(f"SELECT {hint} count(*) FROM {probe} JOIN keys USING ({using})", pruned)

    def test_range(self):
        self.check_keys("by_range", "VALUES (150), (151), (152)", 3)
        self.check_keys("by_range", "VALUES (99), (300), (300), (NULL)", 2)
        self.check_keys("by_range", "VALUES (-2000000000), (200), (200)", 2)
        self.check_keys("by_range", "TABLE dim", 0)
        self.check_keys("days", "VALUES (date '1999-12-31')", 1)

    def test_default(self):
        self.check_keys("gaps", "VALUES (150)", 2)
        self.check_keys("gaps", "VALUES (0), (299)", 1)

    def test_list(self):
        self.check_keys("by_list", "VALUES (2), (4)", 2, "k2")
        self.check_keys("by_list", "VALUES (7), (NULL)", 3, "k2")
        self.check_keys("words", "VALUES ('a'), ('z')", 2)

    def test_hash(self):
        self.check_keys("by_hash", "VALUES (17)", 7)
        self.check_keys("by_hash", "VALUES (17::bigint)", 7)
        self.check_keys("padded", "VALUES ('17'::char(9))", 3)
        self.check_keys("hash_pair", "VALUES (17, 7)", 3, "k, k2")
        self.check_keys("hash_pair", "VALUES (17)", 0)

    def test_several_columns(self):
        self.check_keys("pair", "VALUES (100, 0), (250, 0)", 1, "k, k2")
        self.check_keys("pair", "VALUES (0, 100), (3, 93)", 2, "k2, k")
        self.check_keys("pair", "VALUES (100)", 1)
        self.check_keys("pair", "VALUES (3)", 0, "k2")

    def test_nested(self):
        self.check_keys("nested", "VALUES (250)", 2)
        self.check_keys("nested", "VALUES (1)", 1, "k2")
        self.check_keys("nested", "VALUES (10, 0)", 2, "k, k2")

    def test_other_integer_type(self):
        self.check_keys("small", "VALUES (150::bigint), (65536 + 250), (1::bigint << 40)", 3)
        self.check_keys("by_range", "VALUES (-5::smallint)", 3)

    def test_many_keys_prune_by_their_range(self):
        self.check_keys("by_range", "SELECT generate_series(200, 9000)", 2)
        self.check_keys("small", "SELECT generate_series(250, 90000, 10)::bigint", 2)
        self.check_keys("gaps", "SELECT generate_series(-9000, 50)", 1)
        self.check_keys("by_hash", "SELECT generate_series(1, 9000)", 0)

    def test_many_keys_of_other_types(self):
        self.conn.execute(
            "BEGIN; CREATE DOMAIN counted AS int;"
            + table("domains", "RANGE (k)", HUNDREDS, "k counted, k2 int")
            + table("oids", "RANGE (k)", ranges(0, 200, 400), "k oid, k2 int")
            + "ANALYZE domains, oids"
        )
        many = "SELECT generate_series(200, 9000)"
        self.check_keys("domains", many, 2)
        self.check_keys("oids", f"{many}::oid UNION SELECT 4000000000", 0)
        self.check_keys("decimals", f"{many}::numeric", 0)

    def test_key_that_is_not_the_partitions(self):
        self.check_keys("by_range", "VALUES (150, 0), (151, 1)", 3, "k, k2")

    def test_key_expression_is_not_computed(self):
        self.check_keys("computed", "VALUES (0), (1)", 0)

    def test_key_that_is_a_cast_of_the_column(self):
        bounds, rows = lists("'a'", "'a '", "'b'"), "(ARRAY['a', 'a ', 'b'])[1 + i % 3]"
        self.conn.execute(
            "BEGIN;"
            + table("casts", "LIST ((k::text))", bounds, "k varchar", rows)
            + "ANALYZE casts"
        )
        self.check_keys("casts", "VALUES ('a'), ('y')", 2)
        self.check_keys("casts", "VALUES ('a'::bpchar), ('y')", 0)

    def test_equality_that_the_partitioning_does_not_share(self):
        self.check(
            "SELECT count(*) FROM words JOIN (VALUES ('a'::bpchar), ('y')) v (c) ON k::bpchar = c",
            0,
        )

    def test_keys_that_are_equal_without_being_identical(self):
        self.check_keys("decimals", "VALUES (17.000)", 3)
        self.check_keys("floats", "VALUES ('-0'::float4), ('NaN')", 1)
        self.check_keys("floats", "VALUES (-3::float8)", 0)

    def test_collation_that_the_partitioning_does_not_share(self):
        if not self.conn.rows("SELECT FROM pg_collation WHERE collname = 'und-x-icu'"):
            self.skipTest("PostgreSQL was built without ICU")
        self.conn.execute(
            """CREATE COLLATION pg_temp.caseless
               (provider = icu, locale = 'und@colStrength=secondary', deterministic = false)"""
        )
        self.check_keys("cased", "VALUES ('a' COLLATE pg_temp.caseless)", 0)

    def test_scans_that_are_not_batch_scans(self):
        query = """SELECT /*+ BROADCAST(dim) */ count({}) FROM nested JOIN dim USING (k)
                   WHERE k2 < {} AND dim.k / 100 = {}"""
        self.check(query.format("nested.ctid", 3, 2), 2)
        self.conn.set({"enable_seqscan": "off"})
        for off in ("enable_indexscan", "enable_indexonlyscan", "enable_bitmapscan"):
            with self.conn.settings({off: "off"}):
                self.check(query.format("*", 3, 2), 2)
                rescans = f"SELECT ({query.format('*', 3, 'x')}) FROM (VALUES (3), (0), (3)) v (x)"
                self.check(rescans, 3, ["serial"])
        self.check(query.format("*", "3 + random() * 0", 2), 0)

    def test_join_types(self):
        keys = "(SELECT k FROM dim WHERE k = 150 OR k = 160) d"
        self.check(f"SELECT count(*) FROM by_range WHERE k IN (SELECT k FROM {keys})", 3)
        self.check(f"SELECT count(d.k) FROM by_range LEFT JOIN {keys} USING (k)", 0)
        self.check(f"SELECT count(*) FROM by_range WHERE k NOT IN (SELECT k FROM {keys})", 0)

    def test_through_a_lower_join(self):
        self.conn.set({"join_collapse_limit": "1"})
        self.check(
            """SELECT count(a.k) FROM by_range p LEFT JOIN dim a ON a.k = p.k2
               JOIN dim b ON b.k = p.k WHERE b.k > 350""",
            3,
        )

    def test_join_that_builds_after_its_first_batch(self):
        self.check("SELECT count(*) FROM by_range JOIN dim USING (k) WHERE dim.k / 100 = 2", 3)

    def test_side_that_the_leader_collects(self):
        self.conn.execute("CREATE TEMP TABLE tmp AS SELECT 150 AS k; ANALYZE tmp")
        self.check("SELECT count(*) FROM by_range JOIN tmp USING (k)", 3)

    def test_variable(self):
        self.conn.execute("SELECT bhj.broadcast('fixed', 'SELECT 1 AS x, 150 AS k', '{k}')")
        self.check("SELECT sum(x) FROM by_range JOIN fixed USING (k)", 3)

    def test_each_rescan_decides_again(self):
        self.check(
            """SELECT (SELECT count(*) FROM by_range JOIN dim USING (k) WHERE dim.k / 100 = x)
               FROM (VALUES (0), (3), (0)) v (x)""",
            4,
        )

    def test_pruned_partitions_are_not_read(self):
        self.conn.set(MODES["serial"])
        query = "SELECT count(*) FROM by_range JOIN dim USING (k) WHERE dim.k > 350"
        scans = find_nodes(bhjtest.explain(self.conn, query), "BatchScan")
        read = {s["Relation Name"]: s.get("Rows Removed by Key Filter", 0) for s in scans}
        self.assertGreater(read.pop("by_range_3"), 0)
        self.assertEqual(set(read.values()), {0})

    def test_partition_does_not_wait_for_its_parent(self):
        self.connect().execute("BEGIN; LOCK ONLY by_range")
        self.conn.set({"lock_timeout": "10s", **MODES["serial"]})
        self.assert_same_as_stock("SELECT count(*) FROM by_range_1 JOIN dim USING (k)")

    def test_empty_build_side_spares_the_probe_side(self):
        for query in (
            "SELECT count(*) FROM plain JOIN dim USING (k) WHERE dim.k < 0",
            "SELECT count(*) FROM plain WHERE k IN (SELECT k FROM dim WHERE k < 0)",
            "SELECT count(*) FROM by_range JOIN dim USING (k) WHERE dim.k < 0",
            "SELECT count(*) FROM plain JOIN nested USING (k) WHERE k2 < 0",
        ):
            for mode in FORCED:
                with self.subTest(mode=mode, query=query), self.conn.settings(MODES[mode]):
                    (join,) = find_nodes(self.assert_same_as_stock(query))
                    self.assertEqual(join["Plans"][0]["Actual Loops"], 0)
