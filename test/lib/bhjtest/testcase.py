"""The base class of the Python tests."""

from __future__ import annotations

import unittest
from contextlib import contextmanager
from typing import Iterator, Mapping

from .connection import Connection, SqlError
from .plans import JOIN, MODES, Node, same_as_stock
from .server import SUPERUSER, Server, shared_server


class TestCase(unittest.TestCase):
    """Gives each class a database made by `setup_sql`, and each test a connection, `conn`.

    A class with `server_settings` gets a server of its own.  A test fails if the server logs a
    crash or a leak during it; one that causes a crash on purpose calls self.server.faults().
    """

    setup_sql = ""
    server_settings: Mapping[str, object] | None = None
    server: Server
    database: str

    @classmethod
    def setUpClass(cls) -> None:
        cls.database = cls.__name__.lower()
        if cls.server_settings is None:
            cls.server = shared_server()
            cls.addClassCleanup(cls.server.drop_database, cls.database)
        else:
            cls.server = Server(settings=cls.server_settings).start()
            cls.addClassCleanup(cls.server.destroy)
        cls.server.create_database(cls.database)
        cls.server.psql(cls.setup_sql, cls.database)

    def setUp(self) -> None:
        self.addCleanup(self._check_log)
        self.conn = self.connect()

    def _check_log(self) -> None:
        if faults := self.server.faults():
            self.server.wait_until_ready()
            self.fail("the server logged:\n" + "\n".join(faults))

    def connect(
        self, user: str = SUPERUSER, settings: Mapping[str, object] | None = None
    ) -> Connection:
        """Open another connection, which is closed when the test ends."""
        conn = self.server.connect(self.database, user, settings)
        self.addCleanup(conn.close)
        return conn

    def assert_same_as_stock(self, query: str, node: str = JOIN, ordered: bool = False) -> Node:
        return same_as_stock(self.conn, query, node, ordered)

    def assert_same_in_all_modes(self, query: str, node: str = JOIN, ordered: bool = False) -> None:
        """The same, in each mode that forces bhj."""
        for mode, settings in MODES.items():
            if settings:
                with self.subTest(mode=mode), self.conn.settings(settings):
                    self.assert_same_as_stock(query, node, ordered)

    @contextmanager
    def assert_error(self, sqlstate: str, message: str = "") -> Iterator[None]:
        """Expect an error with this SQLSTATE, whose text matches a regular expression."""
        with self.assertRaises(SqlError) as caught:
            yield
        self.assertEqual(caught.exception.sqlstate, sqlstate, caught.exception)
        self.assertRegex(str(caught.exception), message or ".")
