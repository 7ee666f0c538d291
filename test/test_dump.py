"""A database with the extension and a variable survives pg_dump and restore."""

import unittest

import bhjtest
from bhjtest import MODES, Server

SETTINGS = {"session_preload_libraries": ""}
DATABASE = "shop"
CONTENTS = """
    CREATE EXTENSION bhj;
    SELECT bhj.preload();
    CREATE TABLE fact AS SELECT g % 120 AS k FROM generate_series(1, 50000) g;
    SELECT bhj.broadcast('"Price List"',
        $$ SELECT 'no. ' || g AS label, g AS k FROM generate_series(1, 100) g $$, '{k}');
    CREATE VIEW labelled AS SELECT bhj.value('"Price List"', k, 'label', 'none') FROM fact;
"""


def fill(server):
    server.psql(CONTENTS, server.create_database(DATABASE))


class Restored(unittest.TestCase):
    def assert_intact(self, server):
        """Check what fill() made, in a connection that relies on bhj.preload()'s setting."""
        with server.connect(DATABASE, settings=MODES["parallel"]) as conn:
            conn.execute("ANALYZE")
            query = 'SELECT label, count(*) FROM fact JOIN "Price List" USING (k) GROUP BY label'
            plan = bhjtest.same_as_stock(conn, query)
            (exchange,) = bhjtest.find_nodes(plan, "BroadcastExchange")
            self.assertEqual(exchange["Strategy"], "variable")
            self.assertEqual(
                conn.rows("SELECT name, keys, rows FROM bhj.variables"),
                [('"Price List"', "{k}", "100")],
            )
            self.assertEqual(conn.value("SELECT count(DISTINCT value) FROM labelled"), "101")
            with self.assertRaisesRegex(bhjtest.SqlError, "cannot change broadcast variable"):
                conn.execute('DELETE FROM "Price List"')
            conn.execute("DROP EXTENSION bhj CASCADE")
            self.assertEqual(conn.rows("TABLE pg_db_role_setting"), [])
        self.assertEqual(server.faults(), [])


class Dump(Restored):
    def setUp(self):
        self.server = Server(settings=SETTINGS, extension=False).start()
        self.addCleanup(self.server.destroy)
        fill(self.server)

    def dump(self, *options):
        file = bhjtest.temporary_directory() / "dump"
        self.server.client("pg_dump", *options, "-f", file, database=DATABASE)
        self.server.drop_database(DATABASE)
        return file

    def test_script(self):
        self.server.psql(self.dump("--create").read_text())
        self.assert_intact(self.server)

    def test_parallel_restore(self):
        self.server.client("pg_restore", "--create", "-j2", "-d", "postgres", self.dump("-Fc"))
        self.assert_intact(self.server)
