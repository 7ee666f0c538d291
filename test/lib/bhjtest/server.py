"""A throw-away server on a Unix socket, and its removal however the program ends."""

from __future__ import annotations

import atexit
import functools
import os
import pwd
import re
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable, Mapping, NoReturn

from .connection import Connection, SqlError, identifier, literal
from .installation import HarnessError, Installation, run_program

SUPERUSER = "postgres"
PORT = "5432"  # Only names the socket, in the server's own directory.
DEFAULTS = {
    "listen_addresses": "",
    "port": PORT,
    "session_preload_libraries": "bhj",
    "fsync": "off",
    "wal_keep_size": "1GB",  # Or a checkpoint may remove what a new standby has yet to fetch.
    "timezone": "UTC",
}
FAULT = re.compile(
    r"terminated by signal|^TRAP:|PANIC:|Sanitizer|runtime error:"
    r"|WARNING: .*(leak|was not closed|still referenced|problem in alloc set|past chunk end)"
)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _exit_on_signal(number: int, frame: object) -> None:
    # A second signal must not cut the clean-up short.
    for each in STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _catch_signals() -> None:
    with suppress(ValueError):  # Not in the main thread.
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _exit_on_signal)


def run_main(main: Callable[[], int]) -> NoReturn:
    """Run a command's main function, reporting failures of the set-up without a traceback."""
    _catch_signals()
    try:
        sys.exit(main())
    except (HarnessError, SqlError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)


def _at_exit(action: Callable[[], object]) -> None:
    """Like atexit.register, but not in forked children, and on SIGTERM too."""
    pid = os.getpid()
    _catch_signals()
    atexit.register(lambda: action() if os.getpid() == pid else None)


def temporary_directory() -> Path:
    """Make a directory that a server can enter, and that goes when the program ends."""
    parent = Path(tempfile.gettempdir()).resolve()
    hidden = os.geteuid() == 0 and any(not p.stat().st_mode & 1 for p in (parent, *parent.parents))
    if hidden or len(str(parent)) > 60:  # A socket's path has about 100 bytes.
        parent = Path("/tmp")
    directory = Path(tempfile.mkdtemp(prefix="bhj-", dir=parent))
    _at_exit(lambda: shutil.rmtree(directory, ignore_errors=True))
    directory.chmod(0o755)
    return directory


def _server_account() -> dict[str, Any]:
    """Return subprocess's options to run as the server's user: PostgreSQL refuses root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    """A cluster with bhj preloaded, and created in the databases postgres and template1.

    `with Server(settings={...}) as server:` starts one and removes it.  With extension=False
    there is no CREATE EXTENSION.  A server in a directory of the caller's outlives the program.
    """

    def __init__(
        self,
        installation: Installation | None = None,
        settings: Mapping[str, object] | None = None,
        extension: bool = True,
        directory: Path | None = None,
    ) -> None:
        self.installation = installation or shared_installation()
        self.settings: dict[str, object] = {**DEFAULTS, **(settings or {})}
        self.extension = extension
        self.directory = directory or temporary_directory()
        self.data = self.directory / "data"
        self.log = self.directory / "log"
        self._log_read = 0
        if directory is None:
            _at_exit(self.destroy)

    def __enter__(self) -> Server:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    @property
    def port(self) -> str:
        return str(self.settings["port"])

    def env(self, database: str = "postgres") -> dict[str, str]:
        """Return an environment in which client programs reach this server and no other."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
        env["PATH"] = f"{self.installation.path('BINDIR')}{os.pathsep}{env['PATH']}"
        env.update(PGHOST=str(self.directory), PGPORT=self.port)
        env.update(PGUSER=SUPERUSER, PGDATABASE=database)
        return env

    def run_as_owner(self, program: str, *arguments: str | Path) -> str:
        """Run one of PostgreSQL's programs as the owner of the data, in self.directory."""
        return run_program(
            [self.installation.program(program), *arguments],
            cwd=self.directory,
            env={**self.env(), "LC_ALL": "C", "HOME": str(self.directory)},
            **_server_account(),
        )

    def make_directory(self) -> None:
        self.directory.mkdir(exist_ok=True)
        self.directory.chmod(0o700)  # Whoever reaches the socket is a superuser.
        if account := _server_account():
            os.chown(self.directory, account["user"], account["group"])

    def initdb(self) -> None:
        """Create the cluster without starting it."""
        self.make_directory()
        options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self.run_as_owner("initdb", "-D", self.data, "-U", SUPERUSER, *options)
        self.configure({"unix_socket_directories": self.directory, **self.settings})

    def configure(self, settings: Mapping[str, object]) -> None:
        """Add to postgresql.conf; a reload or restart() applies it."""
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = {literal(value)}\n" for name, value in settings.items())

    def standby(self, settings: Mapping[str, object] | None = None) -> Server:
        """Start a hot standby that streams from this server."""
        standby = Server(self.installation)
        standby.make_directory()
        options = ["-R", "--no-sync", "--checkpoint=fast", "-h", str(self.directory)]
        standby.run_as_owner("pg_basebackup", "-D", standby.data, *options)
        standby.configure({"unix_socket_directories": standby.directory, **(settings or {})})
        return standby.start()

    def catch_up(self, primary: Server) -> None:
        """Wait until this standby has replayed all that the primary has done."""
        with primary.connect() as conn:
            conn.execute("SELECT pg_logical_emit_message(true, 'flush', '')")
            position = conn.value("SELECT pg_current_wal_flush_lsn()")
        with self.connect() as conn:
            for _ in range(6000):
                if conn.value("SELECT pg_last_wal_replay_lsn() >= $1", position) == "t":
                    return
                time.sleep(0.02)
        raise HarnessError(f"the standby does not catch up:\n{self.read_log()}")

    def start(self) -> Server:
        new = not self.data.exists()
        if new:
            self.initdb()
        try:
            self.run_as_owner("pg_ctl", "start", "-D", self.data, "-l", self.log, "-t", "300")
        except HarnessError as error:
            raise HarnessError(f"{error}\n{self.read_log()}") from error
        if new and self.extension:
            for database in ("postgres", "template1"):
                with self.connect(database) as conn:
                    conn.execute("CREATE EXTENSION bhj")
        return self

    def is_running(self) -> bool:
        return (self.data / "postmaster.pid").exists()

    def stop(self, mode: str = "fast") -> None:
        if self.is_running():
            self.run_as_owner("pg_ctl", "stop", "-D", self.data, "-m", mode)

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def destroy(self) -> None:
        with suppress(HarnessError):  # It may have died already.
            self.stop("immediate")
        shutil.rmtree(self.directory, ignore_errors=True)

    def connect(
        self,
        database: str = "postgres",
        user: str = SUPERUSER,
        settings: Mapping[str, object] | None = None,
    ) -> Connection:
        # libpq reads the process's environment, which may name the user's own server.
        for name in [n for n in os.environ if re.match("PG[A-Z]", n)]:
            del os.environ[name]
        conn = Connection(
            self.installation.config["LIBDIR"],
            host=str(self.directory),
            port=self.port,
            dbname=database,
            user=user,
            client_encoding="UTF8",
        )
        conn.set(settings or {})
        return conn

    def create_database(self, name: str, options: str = "") -> str:
        """Make an empty database, in place of any of that name."""
        self.drop_database(name)
        with self.connect() as conn:
            conn.execute(f"CREATE DATABASE {identifier(name)} {options}")
        return name

    def drop_database(self, name: str) -> None:
        with self.connect() as conn:
            conn.execute(f"DROP DATABASE IF EXISTS {identifier(name)} (FORCE)")

    def client(self, program: str, *arguments: str | Path, database: str = "postgres") -> str:
        """Run pgbench, pg_dump or the like against this server, and return its output."""
        return run_program([self.installation.program(program), *arguments], env=self.env(database))

    def psql(self, script: str, database: str = "postgres") -> str:
        """Run a script, a transaction for each statement, up to its first error."""
        command = [str(self.installation.program("psql")), "-XAtq", "-v", "ON_ERROR_STOP=1"]
        return run_program(command, input=script, env=self.env(database))

    def read_log(self) -> str:
        """Return what has been logged since the last call."""
        with suppress(FileNotFoundError), open(self.log, "rb") as file:
            file.seek(self._log_read)
            text = file.read()
            self._log_read += len(text)
            return text.decode(errors="replace")
        return ""

    def faults(self) -> list[str]:
        """Return the crashes, failed assertions and leaks logged since the last call."""
        return [line for line in self.read_log().splitlines() if FAULT.search(line)]

    def wait_until_ready(self) -> None:
        """Wait out the recovery that follows a crash."""
        for _ in range(600):
            with suppress(SqlError), self.connect() as conn:
                conn.execute("SELECT")
                return
            time.sleep(0.1)
        raise HarnessError(f"the server does not accept connections:\n{self.read_log()}")


@functools.lru_cache(maxsize=None)
def shared_installation() -> Installation:
    """Return this program's copy of PG_CONFIG's installation, with bhj freshly built."""
    return Installation(temporary_directory()).create().install_bhj()


@functools.lru_cache(maxsize=None)
def shared_server() -> Server:
    """Return this program's running server, for whatever needs no server of its own."""
    return Server().start()
