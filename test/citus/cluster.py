"""Starts a throw-away Citus cluster for a class of tests, or skips them without Citus."""

import os
import unittest

import bhjtest
from bhjtest.server import PORT


class ClusterTestCase(unittest.TestCase):
    """Gives each class a `coordinator`, on which `setup_sql` has run, and two `workers`."""

    setup_sql = ""

    @classmethod
    def setUpClass(cls):
        installation = bhjtest.shared_installation()
        if not (installation.path("SHAREDIR") / "extension/citus.control").exists():
            problem = f"Citus is not installed in the PostgreSQL of {installation.pg_config}"
            required = os.environ.get("BHJ_REQUIRE_CITUS") == "1"
            raise (bhjtest.HarnessError if required else unittest.SkipTest)(problem)
        cls.coordinator, *cls.workers = (cls.start_node() for _ in range(3))
        with cls.coordinator.connect() as conn:
            call = "SELECT citus_set_coordinator_host($1, $2)"
            conn.execute(call, cls.coordinator.directory, PORT)
            for worker in cls.workers:
                conn.execute("SELECT citus_add_node($1, $2)", worker.directory, PORT)
        cls.coordinator.psql(cls.setup_sql)

    @classmethod
    def start_node(cls):
        """Nodes reach each other, and themselves, through their Unix sockets."""
        node = bhjtest.Server(extension=False)
        cls.addClassCleanup(node.destroy)
        node.settings.update(
            {
                "shared_preload_libraries": "citus",
                "citus.local_hostname": node.directory,
                "citus.enable_statistics_collection": "off",
                "citus.propagate_set_commands": "local",
            }
        )
        node.start().psql("CREATE EXTENSION citus; CREATE EXTENSION bhj;")
        return node
