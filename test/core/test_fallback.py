"""The partitioned join that takes over when a build side cannot be broadcast."""

import re
import sys
from contextlib import contextmanager

import bhjtest
from bhjtest import find_nodes
from forced import ForcedCase

sys.path.append(str(bhjtest.ROOT / "test" / "runtime"))
from test_runtime import module_sql

SMALL = {"work_mem": "64kB", "hash_mem_multiplier": 1, "bhj.broadcast_threshold": "64kB"}
SUM = "SELECT count(*), sum(hashtext(s::text)) FROM ({}) s"
SHAPES = (
    "SELECT p.*, b.* FROM probe p JOIN {build} b ON {on}",
    "SELECT p.*, b.* FROM probe p LEFT JOIN {build} b ON {on}",
    "SELECT p.* FROM probe p WHERE EXISTS (SELECT FROM {build} b WHERE {on})",
    "SELECT p.* FROM probe p WHERE NOT EXISTS (SELECT FROM {build} b WHERE {on})",
)
ROWS = SHAPES[1].format(build="build", on="p.k = b.k")
QUERY = SUM.format(ROWS)
TABLES = """
    CREATE TABLE build AS SELECT g AS id, nullif(g % 15000, 7) * 1009 AS k,
        md5((g % 15000)::text) AS t FROM generate_series(1, 20000) g;
    CREATE TABLE probe AS SELECT g AS id, nullif(g * 4, 40) * 1009 AS k,
        CASE WHEN g % 50 > 0 THEN md5((g * 4)::text) END AS t FROM generate_series(1, 5000) g;
    CREATE TABLE hot AS SELECT id, CASE WHEN id % 10 > 0 THEN 4036 ELSE k END AS k, t FROM build;
    INSERT INTO probe SELECT g, 4036 FROM generate_series(-3, 0) g;
    VACUUM ANALYZE;
"""


def exchanges(plan):
    return find_nodes(plan, "BroadcastExchange")


class FallbackCase(ForcedCase):
    def capped(self, mode, settings=None):
        """The hard cap is the only limit that hints and work_mem cannot raise."""
        self.mode(mode, {"bhj.max_broadcast_size": "64kB", **(settings or {})})

    def partitioned(self, query, reason="size limit"):
        (exchange,) = exchanges(self.assert_same_as_stock(query))
        self.assertEqual(exchange["Strategy"], "partitioned", query)
        self.assertRegex(exchange["Fallback Reason"], reason)
        return exchange


class Fallback(FallbackCase):
    setup_sql = TABLES

    def check_shapes(self, build, *conditions):
        for mode in ("serial", "parallel"):
            self.capped(mode, {"bhj.hints": "NO_BROADCAST(p)"})
            for shape in SHAPES:
                for on in conditions:
                    with self.subTest(mode=mode, shape=shape, on=on):
                        self.partitioned(SUM.format(shape.format(build=build, on=on)))

    def test_every_join_type(self):
        self.check_shapes("build", "p.t = b.t", "p.k = b.k::numeric AND b.id % 3 <> p.id % 3")

    def test_one_key_beyond_the_limit(self):
        """The probe rows with that key match in the first chunk, a later one, or none."""
        self.check_shapes("hot", "p.k = b.k AND b.id + length(b.t) > p.id * -9000")

    def test_one_key_whose_probe_rows_all_match_early(self):
        self.check_shapes(
            "(SELECT * FROM hot WHERE k + 0 = 4036)", "p.k = b.k AND b.t <> p.id::text"
        )

    def test_rows_that_fit_but_not_with_their_index(self):
        self.capped("serial")
        query = (
            "SELECT count(b.k) FROM probe p LEFT JOIN "
            "(SELECT {} AS k FROM build WHERE id <= 7000 OFFSET 0) b ON b.k = p.id"
        )
        (dense,) = exchanges(self.assert_same_as_stock(query.format("id")))
        self.assertEqual(dense["Strategy"], "broadcast")
        self.assertLess(self.partitioned(query.format("id * 100003"))["Broadcast Size"], 64)

    def test_partitions_are_split_again(self):
        self.conn.execute(
            """
            CREATE TABLE wide AS SELECT id, k, repeat(t, 12) AS t FROM build; ANALYZE wide"""
        )
        for mode in ("serial", "no leader"):
            self.capped(mode)
            exchange = self.partitioned(SUM.format(SHAPES[1].format(build="wide", on="p.k = b.k")))
            self.assertGreater(exchange["Broadcast Size"], 32 * 64 * 2)

    def test_one_row_beyond_the_limit(self):
        self.capped("serial")
        build = "(SELECT k, repeat(t, 9000) AS t FROM build WHERE id < 9 OFFSET 0)"
        self.partitioned(SUM.format(SHAPES[1].format(build=build, on="p.k = b.k")))

    def test_not_in(self):
        query = "SELECT count(*), sum(id) FROM probe WHERE t NOT IN (SELECT {} FROM build)"
        for mode in ("serial", "parallel"):
            self.capped(mode)
            self.partitioned(query.format("t"))
            self.partitioned(query.format("CASE WHEN id <> 19999 THEN t END"))

    def test_nothing_runs_twice(self):
        self.capped("serial")
        self.conn.execute("CREATE TEMP SEQUENCE calls")
        query = (
            "SELECT max(a), max(b) FROM (SELECT k, nextval('calls') AS a FROM probe) p "
            "LEFT JOIN (SELECT k, nextval('calls') AS b FROM build) b USING (k)"
        )
        self.assertEqual(exchanges(bhjtest.explain(self.conn, query))[0]["Strategy"], "partitioned")
        self.assertEqual(self.conn.value("SELECT currval('calls')"), "25004")

    def test_chains_rescans_and_early_ends(self):
        for mode in ("serial", "parallel"):
            self.capped(mode, {"enable_material": "off"})
            for query in (
                SUM.format("SELECT p.id, b.t, c.t FROM probe p LEFT JOIN build b USING (k) "
                           "LEFT JOIN build c ON c.t = b.t"),
                f"SELECT * FROM (VALUES (1), (2), (3)) v LEFT JOIN ({QUERY}) s ON true",
                f"SELECT count(*) FROM ({ROWS.replace('p.*, b.*', 'b.t')} LIMIT 5) s",
            ):  # fmt: skip
                strategies = {e["Strategy"] for e in exchanges(self.assert_same_as_stock(query))}
                self.assertEqual(strategies, {"partitioned"})

    def test_each_rescan_decides_anew(self):
        self.capped("serial")
        self.assert_same_as_stock(
            f"SELECT (SELECT max(s::text) FROM ({ROWS} AND b.id < n) s) "
            "FROM unnest('{100, 20000, 0, 20000, 50}'::int[]) n"
        )

    def test_limit_is_the_larger_of_threshold_and_hash_memory(self):
        self.mode("serial", SMALL)
        self.partitioned(QUERY, "size limit of 64 kB")
        for larger in ({"work_mem": "2MB"}, {"bhj.broadcast_threshold": "2MB"},
                       {"bhj.hints": "BROADCAST(b)"}):  # fmt: skip
            with self.conn.settings(larger):
                (exchange,) = exchanges(self.assert_same_as_stock(QUERY))
                self.assertEqual(exchange["Strategy"], "broadcast")

    def test_not_adaptive(self):
        message = (
            r'(?s)"build" exceeds its limit of \d+ kB.*estimated at \d+ kB, and reached \d+ kB.*'
        )
        for mode in ("serial", "no leader"):
            self.capped(mode, {"bhj.adaptive": "off"})
            with self.assert_error("54000", message + "bhj.max_broadcast_size"):
                self.conn.execute(QUERY)
            self.conn.set({**SMALL, "bhj.max_broadcast_size": "1GB"})
            with self.assert_error("54000", message + "bhj.broadcast_threshold"):
                self.conn.execute(QUERY)

    def test_temp_file_limit(self):
        for mode in ("serial", "no leader"):
            self.capped(mode, {"temp_file_limit": "100kB"})
            with self.assert_error("53400", "temp_file_limit"):
                self.conn.execute(QUERY)
        self.conn.set({"temp_file_limit": -1})
        self.partitioned(QUERY)

    def test_temp_tablespaces(self):
        self.conn.execute("SET allow_in_place_tablespaces = on")
        self.conn.execute("CREATE TABLESPACE spill LOCATION ''")
        self.addCleanup(self.connect().execute, "DROP TABLESPACE spill")
        for mode in ("serial", "no leader"):
            self.capped(
                mode,
                {"temp_tablespaces": "spill", "log_temp_files": 0, "client_min_messages": "log"},
            )
            logged = "\n".join(notice.message for notice in self.conn.execute(QUERY).notices)
            self.assertEqual(
                set(re.findall(r'temporary file: path "(\w+)/', logged)), {"pg_tblspc"}
            )

    def test_block_settings(self):
        query = SUM.format(ROWS.replace("build", "(SELECT k, repeat(t, 8) FROM build OFFSET 0)"))
        disk = {}
        for setting in (
            "block_size = '4MB'",
            "block_size = '8kB'",
            "compress = off",
            "checksum = off",
        ):
            self.capped("serial", {"bhj.max_broadcast_size": "2MB"})
            self.conn.execute(f"SET bhj.{setting}")
            disk[setting] = self.partitioned(query)["Disk Usage"]
        self.assertGreater(disk["compress = off"], 2 * disk["block_size = '4MB'"])
        self.assertGreater(disk["block_size = '8kB'"], disk["block_size = '4MB'"])

    @contextmanager
    def paused(self):
        """Yield the files of a join that has given its first row."""
        self.capped("serial", {"bhj.compress": "off"})
        self.conn.execute(f"BEGIN; DECLARE c CURSOR FOR {ROWS}; FETCH c")
        directory = self.server.data / "base" / "pgsql_tmp"
        yield [path for path in directory.iterdir() if path.stat().st_size > 16384]
        self.conn.execute("ROLLBACK")
        self.assertEqual(list(directory.glob(f"pgsql_tmp{self.conn.pid}.*")), [])

    def test_damaged_block(self):
        for damage in (lambda b: b[:9000] + bytes([b[9000] ^ 1]) + b[9001:], lambda b: b[:9000]):
            with self.paused() as files:
                self.assertTrue(files)
                for path in files:
                    path.write_bytes(damage(path.read_bytes()))
                with self.assert_error("XX001", "temporary file"):
                    self.conn.execute("FETCH ALL c")


class SharedMemory(FallbackCase):
    setup_sql = TABLES

    def setUp(self):
        super().setUp()
        self.hog = self.connect()
        self.hog.execute(module_sql().replace("CREATE", "CREATE OR REPLACE"))
        self.addCleanup(self.conn.execute, "SELECT pg_terminate_backend($1, 30000)", self.hog.pid)
        self.hog.execute("SELECT count(create_segment(8)) FROM generate_series(1, 9999)")

    def test_refused(self):
        for mode in ("parallel", "no leader"):
            self.mode(mode, {"bhj.hints": "NO_BROADCAST(p)"})
            for shape in SHAPES:
                query = SUM.format(shape.format(build="build", on="p.t = b.t"))
                self.partitioned(query, "shared memory")
        self.conn.set({"bhj.adaptive": "off"})
        with self.assert_error("53200", "(?s)shared memory.*bhj.adaptive"):
            self.conn.execute(QUERY)

    def test_parallel_hash_is_not_starved(self):
        """With all of bhj's share taken, a stock join in the same query still gets its memory."""
        self.mode("parallel", {"bhj.hints": "SHUFFLE_HASH(h)", "join_collapse_limit": 1})
        query = SUM.format(f"{ROWS.replace('b.*', 'b.*, h.t')} LEFT JOIN hot h ON h.id = b.id")
        self.partitioned(query, "shared memory")
        plan = bhjtest.explain(self.conn, query)
        self.assertEqual([node["Parallel Aware"] for node in find_nodes(plan, "Hash")], [True])
        self.assertGreater(find_nodes(plan, "Gather")[0]["Workers Launched"], 0)
