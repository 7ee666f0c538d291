"""A connection to a server, through libpq.  Values are text as psql shows them, or None."""

from __future__ import annotations

import ctypes
import functools
import select
import time
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_void_p
from dataclasses import dataclass, field
from typing import Any, Iterator, Mapping, Optional, Sequence

Row = tuple[Optional[str], ...]

NOTICE_RECEIVER = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)
CONNECTION_OK = 0
PGRES_COPY = (3, 4, 8)
PGRES_FATAL_ERROR = 7

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "PQclear": (None, c_void_p),
    "PQcmdStatus": (c_char_p, c_void_p),
    "PQconnectdbParams": (c_void_p, c_void_p, c_void_p, c_int),
    "PQconsumeInput": (c_int, c_void_p),
    "PQbackendPID": (c_int, c_void_p),
    "PQerrorMessage": (c_char_p, c_void_p),
    "PQfinish": (None, c_void_p),
    "PQfname": (c_char_p, c_void_p, c_int),
    "PQgetResult": (c_void_p, c_void_p),
    "PQgetisnull": (c_int, c_void_p, c_int, c_int),
    "PQgetvalue": (c_char_p, c_void_p, c_int, c_int),
    "PQisBusy": (c_int, c_void_p),
    "PQnfields": (c_int, c_void_p),
    "PQntuples": (c_int, c_void_p),
    "PQrequestCancel": (c_int, c_void_p),
    "PQresultErrorField": (c_char_p, c_void_p, c_int),
    "PQresultStatus": (c_int, c_void_p),
    "PQsendQuery": (c_int, c_void_p, c_char_p),
    "PQsendQueryParams": (c_int, c_void_p, c_char_p, c_int, *[c_void_p] * 4, c_int),
    "PQsetNoticeReceiver": (c_void_p, c_void_p, NOTICE_RECEIVER, c_void_p),
    "PQsocket": (c_int, c_void_p),
    "PQstatus": (c_int, c_void_p),
}


@functools.lru_cache(maxsize=None)
def _load_libpq(libdir: str) -> ctypes.CDLL:
    # The system's comes first: another may need a newer OpenSSL than Python has loaded.
    try:
        library = ctypes.CDLL("libpq.so.5")
    except OSError:
        library = ctypes.CDLL(f"{libdir}/libpq.so.5")
    for name, (result, *arguments) in PROTOTYPES.items():
        getattr(library, name).restype = result
        getattr(library, name).argtypes = arguments
    return library


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _decode(text: bytes | None) -> str:
    return (text or b"").decode("utf-8", "surrogateescape")


def _array(values: Sequence[object]) -> Any:
    return (c_char_p * len(values))(*(None if v is None else _encode(str(v)) for v in values))


def literal(value: object) -> str:
    """Quote a value for SQL."""
    if value is None:
        return "NULL"
    text = str(value).replace("'", "''")
    return "E'" + text.replace("\\", "\\\\") + "'" if "\\" in text else f"'{text}'"


def identifier(name: str) -> str:
    """Quote a name for SQL."""
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Notice:
    """A message from the server, of any severity."""

    severity: str
    sqlstate: str
    message: str
    detail: str = ""
    hint: str = ""


class SqlError(Exception):
    """A statement failed."""

    def __init__(self, report: Notice) -> None:
        parts = (f"{report.sqlstate}: {report.message}", report.detail, report.hint)
        super().__init__("\n".join(filter(None, parts)))
        self.sqlstate = report.sqlstate
        self.message = report.message
        self.detail = report.detail
        self.hint = report.hint


class ConnectionLost(SqlError):
    """The connection was refused or has ended: the backend was terminated, or it crashed."""


@dataclass
class Result:
    """The outcome of the last statement that was sent, and the notices of them all."""

    columns: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    status: str = ""
    notices: list[Notice] = field(default_factory=list)


class Connection:
    """One backend, in autocommit mode.  Use each connection from one thread at a time."""

    def __init__(self, libdir: str = "", **keywords: str) -> None:
        self.notices: list[Notice] = []
        self.timeout: float | None = 300
        self._pq = _load_libpq(libdir)
        self._conn = self._pq.PQconnectdbParams(
            _array([*keywords, None]), _array([*keywords.values(), None]), 0
        )
        if self._pq.PQstatus(self._conn) != CONNECTION_OK:
            error = self._lost()
            self.close()
            raise error
        self._receiver = NOTICE_RECEIVER(lambda _, res: self.notices.append(self._report(res)))
        self._pq.PQsetNoticeReceiver(self._conn, self._receiver, None)
        self.pid: int = self._pq.PQbackendPID(self._conn)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._pq.PQfinish(self._conn)
        self._conn = None

    def execute(self, sql: str, *parameters: object) -> Result:
        """Run one statement with $n parameters, or several without as one transaction."""
        self.send(sql, *parameters)
        return self.wait()

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        return self.execute(sql, *parameters).rows

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the only column of the only row."""
        ((value,),) = self.rows(sql, *parameters)
        return value

    def set(self, settings: Mapping[str, object]) -> None:
        for name, value in settings.items():
            self.execute(f"SET {name} = {value if name == 'search_path' else literal(value)}")

    @contextmanager
    def settings(self, settings: Mapping[str, object]) -> Iterator[None]:
        """Change settings for the length of a with block."""
        before = {name: self.value(f"SHOW {name}") for name in settings}
        self.set(settings)
        try:
            yield
        except Exception:
            with suppress(SqlError):  # The connection may be gone, or its transaction aborted.
                self.set(before)
            raise
        self.set(before)

    def send(self, sql: str, *parameters: object) -> None:
        """Start a statement; wait() collects it.  Empties self.notices."""
        self.notices = []
        if parameters:
            sent = self._pq.PQsendQueryParams(
                self._conn, _encode(sql), len(parameters), None, _array(parameters), None, None, 0
            )
        else:
            sent = self._pq.PQsendQuery(self._conn, _encode(sql))
        if not sent:
            raise self._lost()

    def cancel(self) -> None:
        self._pq.PQrequestCancel(self._conn)

    def ready(self, timeout: float | None = 0) -> bool:
        """Wait up to timeout seconds (None: for ever) for an outcome of what was sent."""
        start = time.monotonic()
        while self._pq.PQconsumeInput(self._conn) and self._pq.PQisBusy(self._conn):
            left = None if timeout is None else timeout - (time.monotonic() - start)
            if left is not None and left <= 0:
                return False
            select.select([self._pq.PQsocket(self._conn)], [], [], left)
        return True

    def wait(self) -> Result:
        """Collect what was sent.  After self.timeout seconds, close and raise TimeoutError."""
        result = Result()
        error: Notice | None = None
        while True:
            if not self.ready(self.timeout):
                self.cancel()
                self.close()
                raise TimeoutError(f"backend {self.pid} did not answer in {self.timeout} s")
            res = self._pq.PQgetResult(self._conn)
            if not res:
                break
            try:
                status = self._pq.PQresultStatus(res)
                if status in PGRES_COPY:
                    raise ValueError("COPY from or to the client needs Server.psql()")
                if status == PGRES_FATAL_ERROR:
                    error = error or self._report(res)
                else:
                    result = self._read(res)
            finally:
                self._pq.PQclear(res)
        if self._pq.PQstatus(self._conn) != CONNECTION_OK:
            raise ConnectionLost(error) if error and error.sqlstate else self._lost()
        if error:
            raise SqlError(error)
        result.notices = self.notices
        return result

    def _read(self, res: int) -> Result:
        columns = range(self._pq.PQnfields(res))
        get, isnull = self._pq.PQgetvalue, self._pq.PQgetisnull
        return Result(
            [_decode(self._pq.PQfname(res, c)) for c in columns],
            [
                tuple(
                    _decode(get(res, r, c)) or (None if isnull(res, r, c) else "") for c in columns
                )
                for r in range(self._pq.PQntuples(res))
            ],
            _decode(self._pq.PQcmdStatus(res)),
        )

    def _report(self, res: int) -> Notice:
        return Notice(*(_decode(self._pq.PQresultErrorField(res, ord(code))) for code in "VCMDH"))

    def _lost(self) -> ConnectionLost:
        message = _decode(self._pq.PQerrorMessage(self._conn)).strip()
        return ConnectionLost(Notice("FATAL", "08006", message))
