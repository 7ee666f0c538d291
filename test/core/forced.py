"""A base class for tests that must be sure of the kind of plan that they exercise."""

from __future__ import annotations

from typing import Mapping

from bhjtest import JOIN, MODES, Node, TestCase, find_nodes

# With only rows left to pay for, even a small table is worth sharing among workers.
FREE_START = {"cpu_tuple_cost": 0, "seq_page_cost": 0, "max_parallel_workers_per_gather": 2}


class ForcedCase(TestCase):
    parallel = False

    def mode(self, name: str, settings: Mapping[str, object] | None = None) -> None:
        """Start from the default settings, and force bhj in one of MODES."""
        self.parallel = name != "serial"
        self.conn.execute("RESET ALL")
        self.conn.set({**MODES[name], **(FREE_START if self.parallel else {}), **(settings or {})})

    def assert_same_as_stock(self, query: str, node: str = JOIN, ordered: bool = False) -> Node:
        plan = super().assert_same_as_stock(query, node, ordered)
        if self.parallel:
            self.assertTrue(any(n["Parallel Aware"] for n in find_nodes(plan, node)), query)
        return plan
