"""Throw-away PostgreSQL servers with bhj, and ways to question them.  See test/README.md."""

from .connection import Connection, ConnectionLost, Notice, Result, SqlError, identifier, literal
from .installation import ROOT, HarnessError, Installation
from .plans import JOIN, MODES, Node, explain, find_nodes, ran, rows_of, same_as_stock, walk
from .server import Server, run_main, shared_installation, shared_server, temporary_directory
from .testcase import TestCase

__all__ = [
    "JOIN",
    "MODES",
    "ROOT",
    "Connection",
    "ConnectionLost",
    "HarnessError",
    "Installation",
    "Node",
    "Notice",
    "Result",
    "Server",
    "SqlError",
    "TestCase",
    "explain",
    "find_nodes",
    "identifier",
    "literal",
    "ran",
    "rows_of",
    "run_main",
    "same_as_stock",
    "shared_installation",
    "shared_server",
    "temporary_directory",
    "walk",
]
