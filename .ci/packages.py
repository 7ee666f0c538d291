"""Installs bhj from each form in which it ships, away from the checkout, and runs a join."""

import json
import os
import shutil
import unittest
from pathlib import Path

from bhjtest import MODES, ROOT, Installation, Server, same_as_stock, temporary_directory
from bhjtest.installation import run_program

TABLES = """
    CREATE TABLE dim AS SELECT g AS k, g % 7 AS w FROM generate_series(1, 100) g;
    CREATE TABLE fact AS SELECT g % 120 AS k FROM generate_series(1, 50000) g;
    ANALYZE;
"""


class Packages(unittest.TestCase):
    origin: Path

    @classmethod
    def setUpClass(cls) -> None:
        """Commit the working tree elsewhere, so that what is tested need not be committed here."""
        os.environ.pop("BHJ_DISPOSABLE", None)
        cls.origin = temporary_directory() / "bhj"
        shutil.copytree(ROOT, cls.origin, ignore=shutil.ignore_patterns(".git", "tmp_build"))
        git = ["git", "-c", "user.name=bhj", "-c", "user.email=bhj@example.invalid"]
        for arguments in (["init"], ["add", "."], ["commit", "-m", "bhj"]):
            run_program([*git, *arguments], cwd=cls.origin)

    def setUp(self) -> None:
        self.directory = temporary_directory()
        self.installation = Installation(self.directory / "postgresql").create()
        self.clone = self.directory / "bhj"
        run_program(["git", "clone", self.origin.as_uri(), self.clone])

    def make(self, source: Path, *goals: str, env: dict[str, str] | None = None) -> None:
        variables = [f"PG_CONFIG={self.installation.pg_config}"]
        variables += [f"DESTDIR={self.installation.destdir}"]
        run_program(["make", "-j2", *variables, *goals], cwd=source, env=env)

    def assert_join_runs(self) -> Server:
        server = Server(self.installation).start()
        self.addCleanup(server.destroy)
        with server.connect(settings=MODES["parallel"]) as conn:
            conn.execute(TABLES)
            same_as_stock(conn, "SELECT w, count(*) FROM fact JOIN dim USING (k) GROUP BY w")
        return server

    def test_git_clone(self) -> None:
        self.make(self.clone, "install")
        server = self.assert_join_runs()
        self.make(self.clone, "installcheck", env=server.env())
        self.make(self.clone, "uninstall")
        self.assertEqual(list(self.installation.destdir.rglob("bhj*")), [])

    def test_dist_archive(self) -> None:
        self.make(self.clone, "dist")
        meta = json.loads((self.clone / "META.json").read_text())
        release = f"{meta['name']}-{meta['version']}"
        run_program(["unzip", self.clone / f"{release}.zip"], cwd=self.directory)
        self.assertTrue((self.directory / release / meta["provides"]["bhj"]["file"]).exists())
        self.make(self.directory / release, "install")
        self.assert_join_runs()

    def test_debian_package(self) -> None:
        version = str(self.installation.version)
        env = {"PATH": os.defpath, "DEB_BUILD_OPTIONS": "nocheck", "PG_SUPPORTED_VERSIONS": version}
        run_program(["pg_buildext", "updatecontrol"], cwd=self.clone, env=env)
        run_program(["dpkg-buildpackage", "-b", "--no-sign", "-Pnocheck"], cwd=self.clone, env=env)
        (package,) = self.directory.glob(f"postgresql-{version}-bhj_*.deb")
        run_program(["dpkg-deb", "--extract", package, self.installation.destdir])
        self.assert_join_runs()
