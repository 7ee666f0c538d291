"""The benchmark's queries and the fuzzer's on a Citus cluster, with bhj off and on."""

import sys
from contextlib import redirect_stdout, suppress
from io import StringIO

import bhjtest
from bhjtest.citus import CitusTestCase, on_shards
from bhjtest.installation import run_program

sys.path += [str(bhjtest.ROOT / "test" / directory) for directory in ("bench", "fuzz")]

import sharded
import workload
from bhjfuzz import FEATURES, Options, fuzz
from bhjfuzz.server import SETTINGS

ROWS = 60000
REFUSED_BY_CITUS = {"rows/grouping_sets": "0A000"}


class Star(CitusTestCase):
    def test_every_query(self):
        queries = workload.read_queries(sharded.QUERIES)
        with redirect_stdout(StringIO()):
            workload.load(workload.HERE / "star.sql", ROWS, self.server.env())
            sharded.distribute(self.conn, queries)
        self.conn.set({"search_path": sharded.SCHEMA})
        for query in queries:
            for statement in query.setup:
                self.conn.execute(statement)
            for mode in ("serial", "no leader", "little memory"):
                with self.subTest(query.name, mode=mode):
                    self.check(query, bhjtest.MODES[mode])

    def test_benchmark_command(self):
        options = ["--citus", "--only=rollup1", f"--rows={ROWS}", "--shared-buffers=32MB"]
        output = run_program([workload.HERE / "run", *options, "--runs=1"])
        self.assertRegex(output, r"Distributing: part sales (?s:.*)star/rollup1 .*x\n")

    def check(self, query, settings):
        if query.name not in REFUSED_BY_CITUS:
            self.assert_same_on_shards(query.sql, settings)
            return
        for each in ({"bhj.enable": "off"}, settings):
            with self.assert_error(REFUSED_BY_CITUS[query.name]), on_shards(self.conn, each):
                self.conn.execute(query.sql)


def distribute(conn):
    """Shard the large tables and replicate the small ones; those that Citus refuses stay local."""
    for number in range(8):
        call = "create_reference_table($1)" if number < 5 else "create_distributed_table($1, 'id')"
        with suppress(bhjtest.SqlError):
            conn.execute(f"SELECT {call}", f"t{number}")
            conn.execute(f"ANALYZE t{number}")


class Fuzz(CitusTestCase):
    server_settings = SETTINGS

    def fuzz(self, seed, settings):
        def connect():
            self.server.wait_until_ready()
            return self.server.connect(settings=settings)

        features = FEATURES - {"variables", "inheritance", "cursors"}
        options = Options(seed, queries=500, seconds=60, features=features, shrink_seconds=10)
        summary = fuzz(connect, options, distribute, self.cluster.faults)
        self.assertFalse(summary.failures, "\n".join(summary.failures.values()))
        self.assertLess(summary.verdicts["refused by stock"], summary.queries / 2, summary)
        return summary

    def test_over_connections(self):
        summary = self.fuzz(1, {"citus.enable_local_execution": "off"})
        self.assertGreater(summary.share, 0.25, summary)

    def test_with_the_coordinators_own_shards(self):
        self.fuzz(2, {})
