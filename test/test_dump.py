"""A database with the extension and a variable survives pg_dump and restore, and pg_upgrade."""

import os
import unittest
from unittest import mock

import bhjtest
from bhjtest import MODES, Installation, Server

SETTINGS = {"session_preload_libraries": ""}
OLD_PG_CONFIG = os.environ.get("OLD_PG_CONFIG")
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


@unittest.skipUnless(OLD_PG_CONFIG, "OLD_PG_CONFIG names no older PostgreSQL to upgrade from")
class Upgrade(Restored):
    def test_pg_upgrade(self):
        # CC names the new version's compiler.
        with mock.patch.dict(os.environ, CC=""):
            installation = Installation(bhjtest.temporary_directory(), OLD_PG_CONFIG)
            old = Server(installation.create().install_bhj(), SETTINGS, extension=False)
        new = Server(settings=SETTINGS, extension=False)
        self.assertLess(old.installation.version, new.installation.version)
        fill(old.start())
        old.stop()
        new.initdb()

        # Only since 18 does initdb turn checksums on, and both clusters must agree.
        if new.installation.version >= 18:
            new.run_as_owner("pg_checksums", "--disable", "--no-sync", "-D", new.data)
        try:
            new.run_as_owner(
                "pg_upgrade",
                f"--old-bindir={old.installation.path('BINDIR')}",
                f"--new-bindir={new.installation.path('BINDIR')}",
                f"--old-datadir={old.data}",
                f"--new-datadir={new.data}",
                "--no-sync",
            )
        except bhjtest.HarnessError as error:
            logs = new.data.glob("pg_upgrade_output.d/*/log/pg_upgrade_dump_*.log")
            self.fail("\n".join([str(error), *(log.read_text()[-2000:] for log in logs)]))
        self.assert_intact(new.start())
