"""The demo and the benchmark, on little data."""

import os
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).parent


class Commands(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(dir="/tmp")
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        self.directory.chmod(0o755)

    def start(self, program, *arguments):
        env = {**os.environ, "TMPDIR": str(self.directory), "BHJ_DISPOSABLE": "0"}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([HERE / program, *arguments], env=env, **options)

    def finish(self, process, status=0):
        output = process.communicate()[0]
        self.assertEqual(process.returncode, status, output)
        self.assertEqual(list(self.directory.glob("bhj-*")), [])
        return output

    def test_demo(self):
        output = self.finish(self.start("demo", "--rows=120000"))
        self.assertIn("The rows agree", output)
        self.assertIn("BroadcastHashJoin", output)

    def test_demo_cleans_up_when_terminated(self):
        process = self.start("demo")
        self.assertTrue(any(line.startswith("PostgreSQL") for line in process.stdout))
        (pid_file,) = self.directory.glob("*/data/postmaster.pid")
        socket = Path(pid_file.parents[1], ".s.PGSQL.5432")
        self.assertTrue(socket.exists())
        process.send_signal(signal.SIGTERM)
        self.finish(process, 130)
        self.assertNotIn(str(socket), Path("/proc/net/unix").read_text())

    def test_bench_reports_different_rows_and_draws(self):
        (self.directory / "own.sql").write_text("CREATE SCHEMA own; CREATE TABLE own.t (k int);")
        queries, svg = self.directory / "own_queries.sql", self.directory / "chart.svg"
        queries.write_text(
            "-- g/same\nANALYZE t;\nSELECT count(*) FROM t;\n\n"
            "-- g/other\nSELECT current_setting('bhj.enable');\n"
        )
        output = self.finish(self.start("run", queries, "--shared-buffers=16MB", "--svg", svg), 1)
        self.assertRegex(output, r"g/same .*\(bhj not chosen\)\n")
        self.assertRegex(output, "g/other .*ROWS DIFFER")
        self.assertIn("g: geometric mean", output)
        self.assertIn("g/same", list(ElementTree.parse(svg).getroot().itertext()))
