"""A Citus cluster of a coordinator and two workers on loopback, and ways to question it."""

from __future__ import annotations

import os
import secrets
import socket
import unittest
from contextlib import contextmanager
from typing import Iterator, Mapping

from .connection import Connection, literal
from .installation import HarnessError
from .plans import JOIN, Node, difference, explain, ran
from .server import SUPERUSER, Server, shared_installation
from .testcase import TestCase

HOST = "127.0.0.1"
WORKERS = 2
SETTINGS: dict[str, object] = {
    "listen_addresses": HOST,
    "shared_preload_libraries": "citus",
    "session_preload_libraries": "",
    "citus.local_hostname": HOST,
    "citus.enable_statistics_collection": "off",
    "citus.propagate_set_commands": "local",
    "citus.shard_count": "4",
}


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((HOST, 0))
        return int(listener.getsockname()[1])


def missing_citus() -> str:
    """Say that PG_CONFIG's installation has no Citus; empty if it has."""
    installation = shared_installation()
    if (installation.path("SHAREDIR") / "extension/citus.control").exists():
        return ""
    return f"Citus is not installed in the PostgreSQL of {installation.pg_config}"


class Cluster:
    """Three servers, with Citus and bhj in the database postgres.

    bhj is set up as a user would, on the coordinator alone.  Nodes reach each other over TCP,
    where a role needs `password`.
    """

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        if problem := missing_citus():
            raise HarnessError(problem)
        self.password = secrets.token_hex()
        self.settings = {**SETTINGS, **(settings or {})}
        self.nodes: list[Server] = []

    @property
    def coordinator(self) -> Server:
        return self.nodes[0]

    @property
    def workers(self) -> list[Server]:
        return self.nodes[1:]

    def _start_node(self) -> Server:
        node = Server(settings={**self.settings, "port": _free_port()}, extension=False)
        self.nodes.append(node)
        node.initdb()

        # Any user of the machine can reach a port.
        rules = f"local all all trust\nhost all all {HOST}/32 scram-sha-256\n"
        (node.data / "pg_hba.conf").write_text(rules)
        passwords, owner = node.directory / ".pgpass", node.data.stat()
        passwords.write_text(f"{HOST}:*:*:*:{self.password}\n")
        passwords.chmod(0o600)
        os.chown(passwords, owner.st_uid, owner.st_gid)
        with node.start().connect() as conn:
            conn.execute(f"ALTER ROLE {SUPERUSER} PASSWORD {literal(self.password)}")
            conn.execute("CREATE EXTENSION citus")
        return node

    def add_worker(self) -> None:
        self.coordinator.psql(f"SELECT citus_add_node('{HOST}', {self._start_node().port})")

    def start(self) -> Cluster:
        coordinator = self._start_node()
        coordinator.psql(f"SELECT citus_set_coordinator_host('{HOST}', {coordinator.port})")
        for _ in range(WORKERS):
            self.add_worker()
        coordinator.psql("CREATE EXTENSION bhj; SELECT bhj.preload();")
        return self

    def destroy(self) -> None:
        for node in self.nodes:
            node.destroy()

    def faults(self) -> list[str]:
        return [fault for node in self.nodes for fault in node.faults()]


@contextmanager
def on_shards(conn: Connection, settings: Mapping[str, object]) -> Iterator[None]:
    """Run a with block in a transaction whose settings reach the shards, and roll it back."""
    conn.execute("BEGIN")
    try:
        for name, value in settings.items():
            conn.execute(f"SET LOCAL {name} = {literal(value)}")
        yield
    finally:
        conn.execute("ROLLBACK")


class CitusTestCase(TestCase):
    """Gives each class a `cluster`, whose coordinator is `server`.  Skipped without Citus."""

    cluster: Cluster

    @classmethod
    def setUpClass(cls) -> None:
        if missing_citus() and os.environ.get("BHJ_REQUIRE_CITUS") != "1":
            raise unittest.SkipTest(missing_citus())
        cls.cluster = Cluster(cls.server_settings)
        cls.addClassCleanup(cls.cluster.destroy)
        cls.server, cls.database = cls.cluster.start().coordinator, "postgres"
        cls.server.psql(cls.setup_sql)

    def _check_log(self) -> None:
        self.assertEqual(self.cluster.faults(), [])

    def assert_same_on_shards(
        self, query: str, settings: Mapping[str, object], node: str = JOIN
    ) -> Node:
        """Assert that the rows are those of Citus alone and that the node runs; return the plan."""
        with on_shards(self.conn, {"bhj.enable": "off"}):
            stock = self.conn.rows(query)
        with on_shards(self.conn, settings):
            self.assertEqual(difference(stock, self.conn.rows(query)), "", query)
        with on_shards(self.conn, settings):
            plan = explain(self.conn, query)
        self.assertTrue(ran(plan, node), f"no {node} ran in {query}")
        return plan
