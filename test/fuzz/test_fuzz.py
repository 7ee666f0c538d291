"""A short run of the fuzzer, and proof that it and the comparer of core's suite can fail."""

import unittest
from unittest import mock

import bhjtest
from bhjfuzz import FEATURES, Options, fuzz
from bhjfuzz.datatypes import DEFINITIONS
from bhjfuzz.server import SETTINGS, fuzz_server
from bhjfuzz.transcripts import differences

# Wrong only while bhj is on.
PLANTED = """
    CREATE FUNCTION opaque(anyelement) RETURNS anyelement STABLE LANGUAGE plpgsql
    AS $$ BEGIN IF current_setting('bhj.enable')::bool THEN {}; END IF; RETURN $1; END $$"""


class Fuzz(bhjtest.TestCase):
    server_settings = SETTINGS

    def test_seeded_run(self):
        summary = fuzz_server(self.server, Options(queries=3000, seconds=30, max_failures=1))
        self.assertFalse(summary.failures, "\n".join(summary.failures.values()))
        self.assertLess(summary.verdicts["refused by stock"], summary.queries / 100, summary)
        self.assertGreater(summary.share, 0.7, summary)

    def planted(self, fault):
        """Return the script that the fuzzer writes for a fault in one of its functions."""
        options = Options(features=FEATURES - {"variables"}, max_failures=1, shrink_seconds=1)
        with mock.patch.dict(DEFINITIONS, opaque=PLANTED.format(fault)):
            (script,) = fuzz(self.server.connect, options).failures.values()
        return script

    def test_planted_wrong_value_is_found(self):
        script = self.planted("RETURN NULL")
        self.assertIn("-- FAILED: wrong rows", script)
        self.assertIn("opaque(", script.rpartition("BEGIN;")[2])
        self.server.psql(script)

    def test_planted_error_is_found_and_reproduced(self):
        script = self.planted("RAISE 'planted'")
        self.assertIn("-- FAILED: error P0001", script)
        with self.assertRaisesRegex(bhjtest.HarnessError, "ERROR:  planted"):
            self.server.psql(script)


def transcript(query, header, *rows):
    return "\n".join([query, header, "---+---", *rows, f"({len(rows)} rows)", ""])


class Transcripts(unittest.TestCase):
    def differ(self, query, before, after, header=" a | b"):
        return bool(
            differences(transcript(query, header, *before), transcript(query, header, *after))
        )

    def test_only_plans_and_unspecified_order_are_ignored(self):
        rows = [" 1 | x", " 1 | y", " 2 | x"]
        tie, swapped = [rows[1], rows[0], rows[2]], rows[::-1]
        self.assertFalse(self.differ("SELECT a, b FROM t;", rows, swapped))
        self.assertFalse(self.differ("SELECT * FROM (TABLE t ORDER BY a) s;", rows, swapped))
        self.assertFalse(self.differ("SELECT a, b FROM t ORDER BY t.a DESC;", rows, tie))
        self.assertFalse(
            self.differ("EXPLAIN TABLE t;", [" Sort"], [" Limit", " x"], " QUERY PLAN")
        )
        self.assertTrue(self.differ("SELECT a, b FROM t ORDER BY 1;", rows, swapped))
        self.assertTrue(self.differ("SELECT a, b FROM t ORDER BY a, b;", rows, tie))
        self.assertTrue(self.differ("SELECT a, b FROM t;", rows, [*rows[:2], " 3 | x"]))
        self.assertTrue(differences("SELECT;\nERROR:  one\n", "SELECT;\nERROR:  two\n"))
