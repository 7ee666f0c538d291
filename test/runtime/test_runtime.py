"""Blocks, segments, the timeout and statistics, called directly through runtime_test.c.

BHJ_LONG=1 fuzzes for longer and adds a block of over 1GB; BHJ_SEED changes the fuzzer's seed.
"""

import functools
import os
import random
import shutil
import time
import unittest
from pathlib import Path

import bhjtest
from bhjtest.installation import run_program

LONG = os.environ.get("BHJ_LONG") == "1"
SEED = int(os.environ.get("BHJ_SEED", "1"))
MB = 1 << 20
PIECE = 256 * 1024
HEADER = 24

FUNCTIONS = {
    "write_block(bytea)": "bytea",
    "read_blocks(bytea)": "bytea[]",
    "long_block_survives(bigint)": "boolean",
    "pretend_space(total bigint, taken bigint)": "void",
    "limit_file_size(bigint)": "void",
    "create_segment(size bigint, keep boolean DEFAULT true)": "oid",
    "attach_segment(oid)": "bigint",
    "detach_segment(oid)": "void",
    "pin_segment(oid)": "void",
    "unpin_segment(oid)": "void",
    "segment_bytes()": "bigint",
    "take_all_slots()": "bigint",
    "take_spare_memory()": "void",
    "run_timed(text)": "boolean",
    "count_broadcast(bigint)": "boolean",
    "count_fallback()": "void",
    "fill_stats(oid)": "void",
    "is_installed()": "boolean",
    "wait_for_cancel(int)": "void",
}
PARALLEL = {
    "parallel_setup_cost": 0,
    "parallel_tuple_cost": 0,
    "min_parallel_table_scan_size": 0,
    "max_parallel_workers_per_gather": 2,
}


@functools.lru_cache(maxsize=None)
def module_sql():
    """Build the module, and return the SQL that declares its functions."""
    installation = bhjtest.shared_installation()
    build = bhjtest.temporary_directory()
    env = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
    env["PATH"] += os.pathsep + installation.config["BINDIR"]
    compiler = installation.config["CC"]
    if not shutil.which(compiler.split()[0], path=env["PATH"]):
        compiler = "cc"
    makefile = Path(__file__).with_name("Makefile")
    variables = [f"PG_CONFIG={installation.pg_config}", f"CC={env.get('CC') or compiler}"]
    run_program(["make", "-s", "-f", makefile, *variables], cwd=build, env=env, umask=0o022)
    return "".join(
        f"CREATE FUNCTION {signature} RETURNS {result} AS '{build}/runtime_test'"
        " LANGUAGE C STRICT PARALLEL SAFE;\n"
        for signature, result in FUNCTIONS.items()
    )


class RuntimeCase(bhjtest.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.server.psql(module_sql(), cls.database)

    def wait_for(self, query, expected):
        for _ in range(3000):
            if (value := self.conn.value(query)) == expected:
                return
            time.sleep(0.01)
        self.assertEqual(value, expected)


class Blocks(RuntimeCase):
    def write(self, *blocks):
        query = "SELECT encode(write_block(decode($1, 'hex')), 'hex')"
        return b"".join(bytes.fromhex(self.conn.value(query, block.hex())) for block in blocks)

    def read(self, image):
        query = "SELECT encode(b, 'hex') FROM unnest(read_blocks(decode($1, 'hex'))) b"
        return [bytes.fromhex(block) for (block,) in self.conn.rows(query, image.hex())]

    def test_round_trip(self):
        noise = random.Random(SEED).randbytes
        blocks = [bytes(n) for n in (0, 1, 127, 128, PIECE - 1, PIECE, PIECE + 1, 2 * PIECE)]
        blocks += [noise(200), noise(PIECE) + bytes(PIECE) + noise(9), bytes(PIECE) + noise(PIECE)]
        for compress in ("on", "off"):
            for checksum in ("on", "off"):
                self.conn.set({"bhj.compress": compress, "bhj.checksum": checksum})
                image = self.write(*blocks)
                self.conn.execute("RESET ALL")  # Reading does not depend on the settings.
                self.assertTrue(self.read(image) == blocks, (compress, checksum))
        self.assertEqual(self.read(b""), [])

    def test_compressed_only_when_smaller(self):
        self.assertLess(len(self.write(bytes(10000))), 100)
        self.assertEqual(len(self.write(random.Random(SEED).randbytes(10000))), HEADER + 10000)
        self.conn.set({"bhj.compress": "off"})
        self.assertEqual(len(self.write(bytes(10000))), HEADER + 10000)

    def test_every_truncation(self):
        blocks = [b"ab" * 200, b"raw", bytes(PIECE + 300)]
        whole = {len(self.write(*blocks[:n])): blocks[:n] for n in range(len(blocks))}
        image = self.write(*blocks)
        for length in range(len(image)):
            if length in whole:
                self.assertEqual(self.read(image[:length]), whole[length])
            else:
                with self.assert_error("XX001", "ends in the middle"):
                    self.read(image[:length])

    def test_header_is_checked_without_checksums(self):
        self.conn.set({"bhj.checksum": "off"})
        image = self.write(b"ab" * 200)
        for bit in range(8 * HEADER):
            damaged = bytearray(image)
            damaged[bit // 8] ^= 1 << bit % 8
            with self.assert_error("XX001", "header"):
                self.read(damaged)

    def test_missing_piece(self):
        self.conn.set({"bhj.compress": "off"})
        image = self.write(bytes(2 * PIECE + 1))
        with self.assert_error("XX001", "out of order"):
            self.read(image[: HEADER + PIECE] + image[2 * (HEADER + PIECE) :])

    def test_fuzz(self):
        rng = random.Random(SEED)
        for round_number in range(2000 if LONG else 40):
            checksum = rng.choice(["on", "on", "off"])
            self.conn.set({"bhj.checksum": checksum, "bhj.compress": rng.choice(["on", "off"])})
            words = [rng.randbytes(rng.randint(1, 12)) for _ in range(rng.choice([1, 8, 300]))]
            blocks = [b"".join(rng.choices(words, k=rng.randrange(300))) for _ in range(3)]
            image = self.write(*blocks)
            for _ in range(50):
                damaged = damage(rng, image)
                where = f"seed {SEED}, round {round_number}"
                try:
                    found = self.read(damaged)
                except bhjtest.SqlError as error:
                    self.assertEqual(error.sqlstate, "XX001", where)
                    continue
                if checksum == "on":
                    self.assertEqual(found, blocks[: len(found)], where)
                    self.assertEqual(damaged, self.write(*found), where)
                else:
                    lengths = [len(block) for block in blocks[: len(found)]]
                    self.assertEqual([len(block) for block in found], lengths, where)

    def test_temp_file_limit(self):
        self.conn.set({"temp_file_limit": "64kB", "bhj.compress": "off"})
        with self.assert_error("53400"):
            self.write(bytes(PIECE))

    @unittest.skipUnless(LONG, "needs over 1GB of memory")
    def test_block_over_1gb(self):
        self.assertEqual(self.conn.value("SELECT long_block_survives($1)", 1025 * MB), "t")


def damage(rng, image):
    image = bytearray(image)
    start = rng.randrange(len(image))
    length = rng.randint(1, 40)
    kind = rng.randrange(5)
    if kind == 0:
        for _ in range(rng.randint(1, 4)):
            image[rng.randrange(len(image))] ^= rng.randrange(1, 256)
    elif kind == 1:
        image[start : start + length] = rng.choice([b"\0", b"\xff"]) * length
    elif kind == 2:
        image[start:start] = rng.randbytes(length)
    elif kind == 3:
        del image[start + 1 : start + 1 + min(length, HEADER - 1)]
    else:
        del image[start:]
    return bytes(image)


class Segments(RuntimeCase):
    server_settings = {"max_connections": 10}

    def setUp(self):
        super().setUp()
        self.assert_usage(0)
        self.other = self.connect()

    def assert_usage(self, size):
        self.wait_for("SELECT segment_bytes()", str(size))

    def create(self, size):
        return self.other.value("SELECT create_segment($1)", size)

    def test_freed_with_last_mapping(self):
        handle = self.create(MB)
        self.assertEqual(self.conn.value("SELECT attach_segment($1)", handle), str(MB))
        self.other.execute("SELECT detach_segment($1)", handle)
        self.assert_usage(MB)
        self.conn.execute("SELECT detach_segment($1)", handle)
        self.assert_usage(0)
        with self.assert_error("55000"):
            self.conn.execute("SELECT attach_segment($1)", handle)

    def test_freed_by_error(self):
        with self.assert_error("22012"):
            self.other.execute("SELECT 1 / (create_segment(8, false) IS NULL)::int")
        self.assert_usage(0)

    def test_freed_by_termination(self):
        self.create(MB)
        self.assert_usage(MB)
        self.conn.execute("SELECT pg_terminate_backend($1, 30000)", self.other.pid)
        self.assert_usage(0)

    def test_pin_outlives_its_process(self):
        handle = self.create(MB)
        self.other.execute("SELECT pin_segment($1)", handle)
        self.conn.execute("SELECT pg_terminate_backend($1, 30000)", self.other.pid)
        self.assert_usage(MB)
        self.conn.execute("SELECT unpin_segment($1)", handle)
        self.assert_usage(0)

    def test_half_of_the_space(self):
        self.other.execute("SELECT pretend_space($1, 0)", 8 * MB)
        self.assertIsNone(self.create(4 * MB + 1))
        self.assertIsNotNone(self.conn.value("SELECT create_segment($1)", 3 * MB))
        self.assertIsNone(self.create(MB + 1))
        self.assertIsNotNone(self.create(MB))
        self.assertIsNone(self.create(8))

    def test_half_of_what_others_leave(self):
        self.other.execute("SELECT pretend_space($1, $2)", 8 * MB, 6 * MB)
        self.assertIsNone(self.create(MB + 1))
        self.assertIsNotNone(self.create(MB))

    def test_half_of_the_slots(self):
        ours = int(self.other.value("SELECT count(create_segment(8)) FROM generate_series(1, 999)"))
        left = int(self.other.value("SELECT take_all_slots()"))
        self.assertAlmostEqual(ours, left, delta=8)  # Core has a few segments of its own.

    def test_no_slot_left(self):
        self.other.execute("SELECT take_all_slots()")
        self.assertIsNone(self.create(8))
        self.assert_usage(0)
        self.conn.execute("SELECT pg_terminate_backend($1, 30000)", self.other.pid)

    def test_refused_by_the_kernel(self):
        self.other.execute("SELECT limit_file_size($1)", 2 * MB)
        result = self.other.execute("SELECT create_segment($1), create_segment(-1)", 3 * MB)
        self.assertEqual((result.rows, result.notices), ([(None, None)], []))
        self.assert_usage(0)
        self.assertIsNotNone(self.create(MB))


class Timeout(RuntimeCase):
    setup_sql = """
        CREATE TABLE t WITH (parallel_workers = 2) AS SELECT generate_series(1, 2000) AS k;
        CREATE FUNCTION within(limit_ms text, query text) RETURNS boolean LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM set_config('bhj.broadcast_timeout', limit_ms, true);
            RETURN run_timed(query);
        END $$;
        CREATE FUNCTION stubborn() RETURNS void LANGUAGE plpgsql AS $$
        BEGIN
            PERFORM pg_sleep(60);
        EXCEPTION WHEN query_canceled THEN
            NULL;
        END $$;
    """
    SLEEP = "SELECT run_timed('SELECT pg_sleep(60)')"

    def setUp(self):
        super().setUp()
        self.conn.execute("SELECT bhj.stats_reset()")

    def assert_timeouts(self, count):
        query = "SELECT timeouts FROM bhj.stats WHERE datname = current_database()"
        self.assertEqual(self.conn.value(query), str(count))

    def test_expires(self):
        self.conn.set({"bhj.broadcast_timeout": 20})
        for _ in range(12):  # More than core has timers to hand out.
            with self.assert_error("57014", r"(?s)bhj.broadcast_timeout.*pg_sleep.*20 ms.*42 rows"):
                self.conn.execute(self.SLEEP)
        self.assert_timeouts(12)

    def test_timer_stops_with_the_work(self):
        self.conn.set({"bhj.broadcast_timeout": 500})
        self.conn.execute("SELECT run_timed('SELECT')")
        with self.assert_error("22012"):
            self.conn.execute("SELECT run_timed('SELECT 1 / 0')")
        self.conn.execute("SELECT pg_sleep(0.6)")
        self.assert_timeouts(0)

    def test_statement_timeout_keeps_its_message(self):
        with self.conn.settings({"bhj.broadcast_timeout": "1min", "statement_timeout": 300}):
            with self.assert_error("57014", "statement timeout"):
                self.conn.execute(self.SLEEP)
        self.assert_timeouts(0)

    def test_cancel_keeps_its_message(self):
        other = self.connect(settings={"bhj.broadcast_timeout": "1min"})
        other.send(self.SLEEP)
        self.wait_for(f"SELECT wait_event FROM pg_stat_activity WHERE pid = {other.pid}", "PgSleep")
        other.cancel()
        with self.assert_error("57014", "user request"):
            other.wait()
        self.assert_timeouts(0)

    def test_earlier_of_nested_deadlines(self):
        cases = ((50, 60000, "within"), (60000, 50, "pg_sleep"), (50, 0, "within"))
        for outer, inner, blamed in cases:
            nested = f"SELECT within('{inner}', 'SELECT pg_sleep(60)')"
            with self.assert_error("57014", f'(?s)broadcasting "SELECT {blamed}.* 50 ms'):
                self.conn.execute("SELECT within($1, $2)", outer, nested)
        self.assert_timeouts(3)

    def test_outer_deadline_resumes(self):
        with self.assert_error("57014", "600 ms"):
            self.conn.execute("SELECT within('600', $$SELECT within('500', ''), pg_sleep(60)$$)")

    def test_work_that_catches_the_cancel(self):
        with self.assert_error("57014", "bhj.broadcast_timeout"):
            self.conn.execute("SELECT within('50', 'SELECT stubborn()')")

    def test_parallel_query_counts_once(self):
        self.conn.set({**PARALLEL, "bhj.broadcast_timeout": 200})
        query = "SELECT count(*) FROM t WHERE run_timed('SELECT pg_sleep(60), ' || k)"
        self.assertTrue(bhjtest.find_nodes(bhjtest.explain(self.conn, query, ""), "Gather"))
        for leader in ("on", "off"):
            self.conn.set({"parallel_leader_participation": leader})
            with self.assert_error("57014", "bhj.broadcast_timeout"):
                self.conn.execute(query)
        self.assert_timeouts(2)


class Statistics(RuntimeCase):
    server_settings = {}
    setup_sql = "CREATE TABLE t AS SELECT generate_series(1, 1000) AS k; CREATE ROLE reader"

    def counts(self, database=None):
        query = "SELECT broadcasts, bytes, fallbacks, timeouts FROM bhj.stats WHERE datname = $1"
        return self.conn.rows(query, database or self.database)[0]

    def test_counts_from_workers_and_reset(self):
        self.conn.execute("SELECT bhj.stats_reset(), count_fallback()")
        self.conn.set({**PARALLEL, "parallel_leader_participation": "off"})
        plan = bhjtest.explain(self.conn, "SELECT count(*) FROM t WHERE count_broadcast(k)")
        self.assertNotEqual(bhjtest.find_nodes(plan, "Gather")[0]["Workers Launched"], 0)
        self.assertEqual(self.counts(), ("1000", "500500", "1", "0"))
        self.assertEqual(self.counts("postgres"), ("0",) * 4)
        self.conn.execute("SELECT bhj.stats_reset()")
        self.assertEqual(self.counts(), ("0",) * 4)

    def test_privileges(self):
        self.conn.execute("SET ROLE reader")
        self.assertEqual(len(self.counts()), 4)
        with self.assert_error("42501"):
            self.conn.execute("SELECT bhj.stats_reset()")

    def test_full_table_and_reuse(self):
        self.addCleanup(self.server.restart)
        for name in ("doomed", "late"):
            self.server.psql(module_sql(), self.server.create_database(name))
        self.server.psql("SELECT count_broadcast(5)", "doomed")
        self.conn.execute("SELECT fill_stats(oid) FROM pg_database WHERE datname = 'postgres'")
        with self.server.connect("late") as late:
            late.execute("SELECT count_broadcast(6)")
            self.assertEqual(self.counts("late"), (None,) * 4)
            self.server.drop_database("doomed")
            late.execute("SELECT count_broadcast(7)")
        self.assertEqual(self.counts("late"), ("1", "7", "0", "0"))

    def test_no_spare_shared_memory(self):
        self.addCleanup(self.server.restart)
        self.server.restart()
        self.conn = self.connect(settings={"bhj.broadcast_timeout": 10})
        self.conn.execute("SELECT take_spare_memory()")
        self.conn.execute("SELECT count_broadcast(1), bhj.stats_reset()")
        self.assertIsNone(self.conn.value("SELECT create_segment(8)"))
        with self.assert_error("57014", "bhj.broadcast_timeout"):
            self.conn.execute("SELECT run_timed('SELECT pg_sleep(60)')")
        self.assertEqual(self.counts(), (None,) * 4)

    def test_standby(self):
        standby = self.server.standby()
        self.addCleanup(standby.destroy)
        with standby.connect(self.database) as self.conn:
            self.conn.execute("SELECT bhj.stats_reset(), count_broadcast(9)")
            self.assertEqual(self.counts(), ("1", "9", "0", "0"))
            self.assertEqual(self.conn.value("SELECT is_installed()"), "t")
            self.server.psql("DROP EXTENSION bhj", self.database)
            self.addCleanup(self.server.psql, "CREATE EXTENSION bhj", self.database)
            self.wait_for("SELECT is_installed()", "f")

    def test_wait_events(self):
        other = self.connect()
        for number, name in enumerate(("BhjBroadcast", "BhjVariable")):
            other.send("SELECT wait_for_cancel($1)", number)
            self.wait_for(
                f"SELECT wait_event FROM pg_stat_activity WHERE pid = {other.pid}",
                name if self.server.installation.version >= 17 else "Extension",
            )
            other.cancel()
            with self.assert_error("57014"):
                other.wait()


class Installed(RuntimeCase):
    # An immutable function is evaluated as a statement is planned, and shows when that was.
    setup_sql = """
        CREATE FUNCTION when_planned() RETURNS boolean IMMUTABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN is_installed(); END'
    """

    def test_follows_every_change(self):
        other = self.connect()
        for conn in (self.conn, other):
            conn.execute("PREPARE cached AS SELECT when_planned(), is_installed()")
        for statement, here, there in (
            ("SELECT", "t", "t"),
            ("BEGIN; DROP EXTENSION bhj", "f", "t"),
            ("ROLLBACK", "t", "t"),
            ("DROP EXTENSION bhj", "f", "f"),
            ("BEGIN; SAVEPOINT s; CREATE EXTENSION bhj", "t", "f"),
            ("ROLLBACK TO s", "f", "f"),
            ("CREATE EXTENSION bhj", "t", "f"),
            ("COMMIT", "t", "t"),
        ):
            self.conn.execute(statement)
            self.assertEqual(self.conn.rows("EXECUTE cached"), [(here, here)], statement)
            self.assertEqual(other.rows("EXECUTE cached"), [(there, there)], statement)
