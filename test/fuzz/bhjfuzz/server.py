"""Fuzzes a throw-away server."""

from __future__ import annotations

from typing import Callable

from bhjtest import Connection, Server

from .campaign import Options, Summary, fuzz

# Statistics must not change under a case, and expected errors would fill the log.
SETTINGS = {"autovacuum": "off", "log_min_error_statement": "panic", "synchronous_commit": "off"}


def fuzz_server(
    server: Server,
    options: Options,
    report: Callable[[Summary, str], None] = lambda summary, script: None,
) -> Summary:
    def connect() -> Connection:
        server.wait_until_ready()
        return server.connect()

    return fuzz(connect, options, faults=server.faults, report=report)
