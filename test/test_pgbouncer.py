"""bhj behind PgBouncer in transaction mode, where a client's backend keeps changing."""

import os
import shutil
import subprocess
import time
import unittest

import bhjtest
from bhjtest.server import PORT, SUPERUSER

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
POOL_PORT = "6432"  # Only names the socket, in the server's directory.
QUERY = "SELECT w, count(*) FROM fact JOIN dim USING (k) GROUP BY w"


@unittest.skipUnless(PGBOUNCER, "pgbouncer is not installed")
class Pooled(bhjtest.TestCase):
    server_settings = {"session_preload_libraries": ""}
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, g % 7 AS w FROM generate_series(1, 100) g;
        CREATE TABLE fact AS SELECT g % 120 AS k FROM generate_series(1, 200000) g;
        ANALYZE;
        SELECT bhj.preload();
    """

    def setUp(self):
        super().setUp()
        directory = self.server.directory
        (directory / "users").write_text(f'"{SUPERUSER}" ""\n')
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n{self.database} = host={directory} port={PORT}\n"
            f"[pgbouncer]\nlisten_addr =\nlisten_port = {POOL_PORT}\n"
            f"unix_socket_dir = {directory}\nauth_type = trust\nauth_file = users\n"
            f"admin_users = {SUPERUSER}\npool_mode = transaction\ndefault_pool_size = 2\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (directory / name).chmod(0o644)
        # Like PostgreSQL, it refuses root.
        user = ["-u", directory.owner()] if os.geteuid() == 0 else []
        process = subprocess.Popen([PGBOUNCER, "-q", *user, "pgbouncer.ini"], cwd=directory)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

    def client(self, database=None):
        deadline = time.monotonic() + 60
        while True:
            try:
                conn = bhjtest.Connection(
                    host=str(self.server.directory),
                    port=POOL_PORT,
                    dbname=database or self.database,
                    user=SUPERUSER,
                )
            except bhjtest.ConnectionLost:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
            else:
                self.addCleanup(conn.close)
                return conn

    def on_both_backends(self):
        """Yield a client in a transaction on each of the pool's two backends."""
        clients = [self.client(), self.client()]
        for conn in clients:
            conn.execute("BEGIN")
        self.assertEqual(len({conn.value("SELECT pg_backend_pid()") for conn in clients}), 2)
        for conn in clients:
            yield conn
            conn.execute("COMMIT")

    def broadcasts(self, conn, query=QUERY):
        return bhjtest.ran(bhjtest.explain(conn, query))

    def test_every_backend_broadcasts(self):
        for conn in self.on_both_backends():
            bhjtest.same_as_stock(conn, QUERY)

    def test_hints_stay_with_their_client(self):
        conn = self.client()
        self.assertFalse(self.broadcasts(conn, f"/*+ NO_BROADCAST(dim, fact) */ {QUERY}"))
        conn.execute("BEGIN; SET LOCAL bhj.hints = 'NO_BROADCAST(dim, fact)'")
        self.assertFalse(self.broadcasts(conn))
        conn.execute("COMMIT")
        for other in self.on_both_backends():
            self.assertTrue(self.broadcasts(other))

    def test_variable_reaches_every_backend(self):
        for value in ("old", "new"):
            query = f"SELECT k, '{value}' AS v FROM dim"
            self.client().execute("SELECT bhj.broadcast('v', $1, '{k}', replace => true)", query)
            for conn in self.on_both_backends():
                self.assertEqual(conn.value("SELECT bhj.value('v', 7, 'v', 'none')"), value)

    def test_reconnect_after_preload(self):
        self.conn.execute("SELECT bhj.preload(false)")
        conn = self.client()
        self.assertFalse(self.broadcasts(conn))
        self.conn.execute("SELECT bhj.preload()")
        self.assertFalse(self.broadcasts(conn))
        self.client("pgbouncer").execute("RECONNECT")
        self.client("pgbouncer").execute("WAIT_CLOSE")
        self.assertTrue(self.broadcasts(conn))
