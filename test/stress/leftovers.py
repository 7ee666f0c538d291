"""Finds what finished queries have left behind in a server."""

from __future__ import annotations

import time

from bhjtest import Connection, Server

# Segments are then files in the server's own directory, where no other server's can be.
SETTINGS = {"dynamic_shared_memory_type": "mmap", "log_min_error_statement": "panic"}

HELD = {
    "workers": "SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel worker'",
    "locks": "SELECT locktype, relation::regclass FROM pg_locks WHERE pid <> pg_backend_pid()",
}
PINS = "SELECT relfilenode FROM pg_buffercache WHERE pinning_backends > 0 AND relfilenode >= 16384"


def has_variables(conn: Connection) -> bool:
    return conn.value("SELECT to_regclass('bhj.variables')") is not None


def segments(server: Server) -> set[str]:
    return {path.name for path in (server.data / "pg_dynshmem").iterdir()}


class Leftovers:
    """Compares a server with how it was when this was made.  Autovacuum must be off."""

    def __init__(self, server: Server, conn: Connection) -> None:
        self.server = server
        self.conn = conn
        self.queries = dict(HELD)
        if conn.rows("SELECT FROM pg_available_extensions WHERE name = 'pg_buffercache'"):
            conn.execute("CREATE EXTENSION IF NOT EXISTS pg_buffercache")
            self.queries["pins"] = PINS
        self.lasting = segments(server)

    def _now(self) -> list[str]:
        found: dict[str, object] = {name: self.conn.rows(sql) for name, sql in self.queries.items()}
        found["segments"] = segments(self.server) - self.lasting
        found["files"] = [path.name for path in self.server.data.glob("base/pgsql_tmp/*")]
        return [f"{name} left: {items}" for name, items in found.items() if items]

    def find(self) -> list[str]:
        """Give exiting processes time to go, and report each thing only once."""
        deadline = time.monotonic() + 10
        while (found := self._now()) and time.monotonic() < deadline:
            time.sleep(0.005)
        if found:
            self.lasting = segments(self.server)
        return found + self.server.faults()
