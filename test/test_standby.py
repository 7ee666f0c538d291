"""Joins on a hot standby, also of pages that the primary is changing."""

import threading
from contextlib import contextmanager

import bhjtest
from bhjtest import JOIN, MODES, find_nodes

TABLES = """
    CREATE TABLE dim AS SELECT nullif(g, 50) AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE wide AS SELECT g AS id, md5(g::text) AS label FROM generate_series(1, 12000) g;
    CREATE TABLE fact (id int PRIMARY KEY, k int, v int) WITH (fillfactor = 80);
    INSERT INTO fact SELECT g, nullif(g % 120, 7), g % 10 FROM generate_series(1, 15000) g;
    CREATE TABLE split (LIKE fact) PARTITION BY HASH (k);
    CREATE TABLE split_0 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE split_1 PARTITION OF split FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO split TABLE fact;
    VACUUM (ANALYZE);
"""
TOTALS = "SELECT count(*), sum(f.v * f.id) FROM fact f"
MATCH = "SELECT FROM dim d WHERE d.k = f.k AND d.w > f.v"
JOINS = [
    ("Inner", "SELECT w, count(*), sum(v) FROM fact JOIN dim USING (k) GROUP BY w"),
    ("Inner", "SELECT id, v, w FROM split JOIN dim USING (k) WHERE k < 4"),
    ("Left", "SELECT id, v, w FROM fact LEFT JOIN dim USING (k) WHERE id % 50 = 0"),
    ("Semi", f"{TOTALS} WHERE EXISTS ({MATCH})"),
    ("Anti", f"{TOTALS} WHERE NOT EXISTS ({MATCH})"),
    ("Anti", f"{TOTALS} WHERE k NOT IN (SELECT k FROM dim WHERE w = 2)"),
    ("Inner", f"WITH c AS MATERIALIZED (TABLE dim) {TOTALS} JOIN c USING (k)"),
]
OVERSIZE = "SELECT count(*), sum(v), max(label) FROM fact LEFT JOIN wide USING (id)"
TIGHT = {"work_mem": "64kB", "bhj.broadcast_threshold": "64kB"}
FORCED = {mode: settings for mode, settings in MODES.items() if settings}

# New versions on the same page and on others, dead rows, locks, pruning, freezing, and pages that
# become all-visible.
CHANGES = (
    "UPDATE fact SET v = (v + 1) % 10 WHERE id % 17 = {n} % 17",
    "UPDATE dim SET w = (w + 1) % 7 WHERE k % 3 = {n} % 3",
    "BEGIN; UPDATE fact SET v = -1 WHERE id % 19 = {n} % 19; ROLLBACK",
    "UPDATE fact SET id = -id WHERE abs(id) % 23 = {n} % 23",
    "SELECT count(*) FROM (SELECT FROM fact WHERE id % 29 = {n} % 29 FOR KEY SHARE) s",
    "UPDATE wide SET label = md5(label) WHERE id % 31 = {n} % 31",
    "VACUUM (FREEZE, TRUNCATE off) fact, dim, wide",
)


class Standby(bhjtest.TestCase):
    setup_sql = TABLES
    server_settings = {"autovacuum": "off"}

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.primary = cls.server

        # Replay waits for a query's pins and snapshot, and cancels nothing.
        settings = {"max_standby_streaming_delay": -1, "hot_standby_feedback": "on"}
        cls.server = cls.primary.standby(settings)
        cls.addClassCleanup(cls.server.destroy)

    def setUp(self):
        super().setUp()
        self.assertEqual(self.conn.value("SELECT pg_is_in_recovery()"), "t")
        self.writer = self.primary.connect(self.database)
        self.addCleanup(self.writer.close)
        self.server.catch_up(self.primary)

    def check_joins(self):
        for join_type, query in JOINS:
            (join,) = find_nodes(self.assert_same_as_stock(query), JOIN)
            self.assertEqual(join["Join Type"], join_type, query)
        with self.conn.settings(TIGHT):
            (exchange,) = find_nodes(self.assert_same_as_stock(OVERSIZE), "BroadcastExchange")
        self.assertEqual(exchange["Strategy"], "partitioned")

    def test_every_kind_of_join(self):
        self.conn.execute("SELECT bhj.stats_reset()")
        for mode, settings in FORCED.items():
            with self.subTest(mode=mode), self.conn.settings(settings):
                self.check_joins()
        counted = "SELECT broadcasts > 0 AND fallbacks > 0 FROM bhj.stats WHERE datname = $1"
        self.assertEqual(self.conn.value(counted, self.database), "t")

    def test_open_transactions_are_not_seen(self):
        self.conn.set(MODES["serial"])
        query = f"{TOTALS} JOIN dim USING (k)"
        before = self.conn.rows(query)
        self.writer.execute("BEGIN")
        for n in range(70):  # More subtransactions than a snapshot can list.
            self.writer.execute(f"SAVEPOINT s; UPDATE fact SET v = v + 1 WHERE id % 200 = {n}")
        self.server.catch_up(self.primary)
        self.assertEqual(self.conn.rows(query), before)
        self.check_joins()
        self.writer.execute("COMMIT")
        self.server.catch_up(self.primary)
        self.assertNotEqual(self.conn.rows(query), before)
        self.assertEqual(self.conn.rows(query), bhjtest.rows_of(self.writer, query, False))

    def test_a_paused_scan_keeps_its_rows(self):
        self.conn.set(MODES["serial"])
        query = "SELECT id, v, w FROM fact LEFT JOIN dim USING (k)"
        self.assert_same_as_stock(query)
        stock = bhjtest.rows_of(self.conn, query, False)
        self.conn.set({"cursor_tuple_fraction": 1})
        self.conn.execute(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {query}")
        rows = []
        with self.changes():
            while some := self.conn.rows("FETCH 200 FROM c"):
                rows += some
        self.conn.execute("COMMIT")
        self.assertCountEqual(rows, stock)

    def test_pages_that_are_changing(self):
        query, seen = f"{TOTALS} JOIN dim USING (k)", set()
        with self.changes():
            for settings in (*FORCED.values(), *[MODES["serial"]] * 4):
                self.conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
                self.conn.set(settings)
                self.check_joins()
                seen.update(self.conn.rows(query))
                self.conn.execute("ROLLBACK")
                self.server.catch_up(self.primary)
        self.assertGreater(len(seen), 1)

    @contextmanager
    def changes(self):
        """Have the primary change the tables all through a with block, and a little before."""
        stop, errors = threading.Event(), []

        def change(n):
            for statement in CHANGES:
                self.writer.execute(statement.format(n=n))

        def keep_changing():
            n = 0
            try:
                while not stop.wait(0.02):
                    change(n := n + 1)
            except bhjtest.SqlError as error:
                errors.append(error)

        change(0)
        thread = threading.Thread(target=keep_changing)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        self.assertEqual(errors, [])

    def test_a_conflict_with_recovery_cancels_a_join(self):
        standby = self.primary.standby({"max_standby_streaming_delay": 0})
        self.addCleanup(standby.destroy)
        with standby.connect(self.database, settings={**MODES["parallel"], **TIGHT}) as conn:
            conn.send(
                "SELECT count(*) FROM fact LEFT JOIN wide USING (id)"
                " WHERE pg_sleep(length(coalesce(label, 'x')))::text = ''"
            )
            with standby.connect() as watcher:
                sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
                while not watcher.rows(sleeping):
                    self.assertFalse(conn.ready(0.02))
            self.writer.execute("BEGIN; LOCK wide; COMMIT")
            standby.catch_up(self.primary)
            with self.assert_error("40001", "conflict with recovery"):
                conn.wait()
        # Recovery repeats its signal, and core ends a connection that gets one at a bad moment.
        with standby.connect(self.database, settings={**MODES["parallel"], **TIGHT}) as conn:
            bhjtest.same_as_stock(conn, OVERSIZE)
        self.assertEqual(standby.faults(), [])
