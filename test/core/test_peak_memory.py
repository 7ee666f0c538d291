"""A short run of peak_memory.py."""

import os
import unittest
from pathlib import Path

import bhjtest
import peak_memory


class PeakMemory(unittest.TestCase):
    def test_within_twice_the_limit(self):
        if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
            self.skipTest("/proc does not list a process's children")
        if "-fsanitize" in bhjtest.shared_installation().config["CFLAGS"]:
            self.skipTest("a sanitizer holds on to freed memory")
        with bhjtest.Server(settings=peak_memory.SETTINGS) as server:
            server.psql(peak_memory.SETUP)
            for result in peak_memory.measure(server, 4096, 5, ["text"]):
                self.assertEqual(result.strategy, "partitioned")
                self.assertTrue(0 < result.peak_kb <= result.allowed_kb, result)
