"""Short forms of `make faults` and `make soak`."""

import bhjtest
import faults
import soak


class Faults(bhjtest.TestCase):
    server_settings = faults.SERVER_SETTINGS

    def test_each_fault_ends_cleanly(self):
        report = faults.run(self.server, count=60, rows=60000)
        self.assertFalse(report.problems, report)


class Soak(bhjtest.TestCase):
    server_settings = soak.SERVER_SETTINGS

    def test_invariant_holds(self):
        self.assertEqual(soak.run(self.server, seconds=5, clients=8).problems, [])
