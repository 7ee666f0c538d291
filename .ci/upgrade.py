"""Upgrades a cluster with a variable from OLD_PG_CONFIG's PostgreSQL to PG_CONFIG's."""

import os
import sys
from unittest import mock

from bhjtest import ROOT, Installation, Server, temporary_directory

sys.path.append(str(ROOT / "test"))

from test_dump import SETTINGS, Restored, fill


class Upgrade(Restored):
    def test_pg_upgrade(self) -> None:
        # CC names the new version's compiler.
        with mock.patch.dict(os.environ, CC=""):
            installation = Installation(temporary_directory(), os.environ["OLD_PG_CONFIG"])
            old = Server(installation.create().install_bhj(), SETTINGS, extension=False)
        new = Server(settings=SETTINGS, extension=False)
        self.assertLess(old.installation.version, new.installation.version)
        fill(old.start())
        old.stop()
        new.initdb()

        # Only since 18 does initdb turn checksums on, and both clusters must agree.
        if old.installation.version < 18 <= new.installation.version:
            new.run_as_owner("pg_checksums", "--disable", "--no-sync", "-D", new.data)
        new.run_as_owner(
            "pg_upgrade",
            f"--old-bindir={old.installation.path('BINDIR')}",
            f"--new-bindir={new.installation.path('BINDIR')}",
            f"--old-datadir={old.data}",
            f"--new-datadir={new.data}",
            "--no-sync",
        )
        self.assert_intact(new.start())
