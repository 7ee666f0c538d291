"""Builds bhj and installs it in a private copy of a PostgreSQL installation."""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import zlib
from pathlib import Path
from typing import Any, Sequence

ROOT = Path(__file__).resolve().parents[3]
SOURCES = ("Makefile", "bhj.control", "bhj--*.sql", "src/**/*.c", "src/**/*.h")
PROGRAMS = ("pg_*", "pgbench", "postgres", "psql", "initdb", "createdb", "dropdb", "vacuumdb")


class HarnessError(Exception):
    """A step of the set-up failed; the message is meant for the user."""


def run_program(command: Sequence[str | Path], **options: Any) -> str:
    """Return a program's output, or raise HarnessError with it."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **options,
        )
    except OSError as error:
        raise HarnessError(f"could not run {words[0]}: {error.strerror}") from error
    if done.returncode:
        raise HarnessError(f"{' '.join(words)} failed:\n{done.stdout.rstrip()}")
    return str(done.stdout)


class Installation:
    """The PostgreSQL of pg_config, copied under a directory unless it is disposable.

    The copy keeps the original's absolute paths below that directory, so that the server finds
    its files relative to its executable and `make install DESTDIR=...` lands in it.
    """

    def __init__(self, directory: Path, pg_config: str | None = None) -> None:
        name = pg_config or os.environ.get("PG_CONFIG") or "pg_config"
        found = shutil.which(name)
        if found is None:
            raise HarnessError(f'"{name}" not found; set PG_CONFIG to the path of pg_config')
        self.pg_config = os.path.abspath(found)
        lines = run_program([self.pg_config]).splitlines()
        self.config = {key: value.strip() for key, _, value in (s.partition(" =") for s in lines)}
        self.version = int(re.findall(r"\d+", self.config["VERSION"])[0])
        self.disposable = os.environ.get("BHJ_DISPOSABLE") == "1"
        self.destdir = Path("/") if self.disposable else directory.resolve()

    def path(self, key: str) -> Path:
        """Return our side of one of pg_config's directories, such as BINDIR."""
        return self.destdir / self.config[key].lstrip("/")

    def program(self, name: str) -> Path:
        return self.path("BINDIR") / name

    def create(self) -> Installation:
        """Make the copy, without bhj, unless it is there already."""
        if self.program("postgres").exists():
            return self
        bindir = Path(self.config["BINDIR"])
        if not (bindir / "postgres").exists():
            raise HarnessError(f"there is no PostgreSQL server in {bindir}")
        umask = os.umask(0o022)
        try:
            for key in ("PKGLIBDIR", "SHAREDIR"):
                ignore = shutil.ignore_patterns("bhj*", "*.a")
                shutil.copytree(
                    self.config[key], self.path(key), True, ignore=ignore, dirs_exist_ok=True
                )
            # Programs may look for libpq relative to themselves.
            for key, patterns in (("LIBDIR", ("libpq.so.5",)), ("BINDIR", PROGRAMS)):
                self.path(key).mkdir(parents=True, exist_ok=True)
                for file in (f for p in patterns for f in Path(self.config[key]).glob(p)):
                    if not (self.path(key) / file.name).exists():
                        shutil.copy(file, self.path(key))
        finally:
            os.umask(umask)
        if not self._is_relocated():
            self._rewrite_paths()
        if not self._is_relocated():
            raise HarnessError(
                f"a copy of the installation in {bindir.parent} does not work; if bhj may be "
                "installed into the installation itself, set BHJ_DISPOSABLE=1"
            )
        return self

    def _is_relocated(self) -> bool:
        answer = run_program([self.program("pg_config"), "--sharedir"]).strip()
        return Path(answer) == self.path("SHAREDIR")

    def _rewrite_paths(self) -> None:
        """Redirect the copied programs of a package that has its prefix patched in.

        Those do not look relative to their executable, but their paths end in spare bytes.
        """
        destdir = os.fsencode(self.destdir)
        for name in ("postgres", "initdb", "pg_config"):
            image = self.program(name).read_bytes()
            for key in ("PKGLIBDIR", "SHAREDIR"):
                old = os.fsencode(self.config[key]) + b"\0"
                image = image.replace(old + bytes(len(destdir)), destdir + old)
            self.program(name).write_bytes(image)

    def install_bhj(self, source: Path = ROOT) -> Installation:
        """Build and install bhj.  CC and COPT in the environment reach the compiler.

        Each combination has its own directory under tmp_build/: objects of one PostgreSQL
        version must never be linked for another.
        """
        env = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}
        env["PATH"] += os.pathsep + self.config["BINDIR"]
        variables = [f"PG_CONFIG={self.pg_config}"]
        variables += [f"{name}={env[name]}" for name in ("CC", "COPT") if env.get(name)]
        if not env.get("CC") and not shutil.which(self.config["CC"].split()[0], path=env["PATH"]):
            variables.append("CC=cc")
        flavor = zlib.crc32(repr((variables, self.config)).encode())
        build = source / "tmp_build" / f"{self.version}-{flavor:08x}"
        build.mkdir(parents=True, exist_ok=True)
        with open(build / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _mirror_sources(source, build)
            make = ["make", "-s", f"-j{os.cpu_count() or 1}", *variables]
            print(run_program(make, cwd=build, env=env), end="")
            run_program(
                [*make, "install", f"DESTDIR={self.destdir}"], cwd=build, env=env, umask=0o022
            )
        return self


def _mirror_sources(source: Path, build: Path) -> None:
    """Make build's sources equal to source's, touching only those that changed."""
    for pattern in SOURCES:
        for copy in list(build.glob(pattern)):
            if not (source / copy.relative_to(build)).exists():
                copy.unlink()
        for original in source.glob(pattern):
            copy = build / original.relative_to(source)
            text = original.read_bytes()
            if not copy.exists() or copy.read_bytes() != text:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(text)
