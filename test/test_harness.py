"""The checks that the other tests rely on must be able to fail."""

import bhjtest
from bhjtest import examples

DIFFERS = "SELECT current_setting('bhj.enable')"


class Checks(bhjtest.TestCase):
    setup_sql = (bhjtest.ROOT / "test/lib/helpers.sql").read_text()

    def test_values_arrive_as_text(self):
        rows = self.conn.rows("SELECT NULL, '', $1::text, 1.50", "it's ü")
        self.assertEqual(rows, [(None, "", "it's ü", "1.50")])

    def test_notices_and_errors(self):
        (notice,) = self.conn.execute(
            "DO $$ BEGIN RAISE WARNING 'w' USING HINT = 'h'; END $$"
        ).notices
        self.assertEqual(notice, bhjtest.Notice("WARNING", "01000", "w", "", "h"))
        self.conn.send("SELECT pg_sleep(60)")
        while not self.conn.ready(0.05):
            self.conn.cancel()
        with self.assert_error("57014"):
            self.conn.wait()

    def test_lost_connection(self):
        with self.assertRaises(bhjtest.ConnectionLost) as caught:
            self.conn.execute("SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)")
        self.assertEqual(caught.exception.sqlstate, "57P01")

    def test_different_rows_fail(self):
        with self.assertRaisesRegex(AssertionError, "only stock"):
            self.assert_same_as_stock(DIFFERS, "Result")
        with self.assert_error("P0001", "rows differ"):
            self.conn.execute("SELECT same_as_stock($1, 'Result')", DIFFERS)

    def test_unused_node_fails(self):
        self.assert_same_as_stock("SELECT 1", "Result")
        self.assertEqual(self.conn.value("SELECT same_as_stock('SELECT 1', 'Result')"), "t")
        with self.assertRaisesRegex(AssertionError, "no BroadcastHashJoin ran"):
            self.assert_same_as_stock("SELECT 1")
        with self.assert_error("P0001", "no BroadcastHashJoin ran"):
            self.conn.execute("SELECT same_as_stock('SELECT 1')")

    def test_leak_in_log_is_noticed(self):
        self.conn.execute("DO $$ BEGIN RAISE WARNING 'buffer refcount %', 'leak'; END $$")
        self.assertEqual(len(self.server.faults()), 1)

    def test_example_rules(self):
        page = "```sql\nA\n```\n<!-- test: skip -->\n```sql\nB\n```\n```text\nC\n```\n"
        plain, failing = examples.parse(page + "<!-- test: error 22012 -->\n\n```sql\nD\n```\n")
        self.assertEqual((plain.sql, failing.sql), ("A\n", "D\n"))
        error = "ERROR:  22012: division by zero\n"
        self.assertTrue(examples.check(plain, error))
        self.assertTrue(examples.check(failing, ""))
        self.assertFalse(examples.check(failing, error))
