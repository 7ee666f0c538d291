"""Batches from the branches of a UNION ALL, which core plans as subqueries."""

from bhjtest import JOIN, find_nodes, walk
from forced import ForcedCase

SCAN = "BatchScan"


class UnionAll(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || g % 5 AS label FROM generate_series(1, 20) g;
        CREATE TABLE fact AS SELECT g AS id, g % 23 AS k, g % 7 AS n
            FROM generate_series(1, 6000) g;
        CREATE VIEW guarded WITH (security_barrier)
            AS SELECT id, k, n + 0 AS n FROM fact WHERE n > 0;
        ANALYZE;
    """

    def branches(self, first, second="SELECT id, n, k FROM fact WHERE n < 2"):
        """Return the kinds of the Append's children, under a join that reads two columns."""
        query = f"SELECT label, sum(a) FROM ({first} UNION ALL {second}) u (a, b, k)"
        plan = self.assert_same_as_stock(f"{query} JOIN dim USING (k) WHERE k < 9 GROUP BY 1")
        (append,) = (node for node in walk(plan) if node["Node Type"] == "Append")
        children = [n for n in append["Plans"] if n["Parent Relationship"] == "Member"]
        return sorted(n.get("Custom Plan Provider", n["Node Type"]) for n in children)

    def test_scans_and_joins_give_batches(self):
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for first, kind in (
                ("SELECT 100 / n, 1, k FROM fact WHERE n > 0", SCAN),
                ("SELECT k, k, k FROM fact WHERE n > 3", SCAN),
                ("SELECT length(label), id, n FROM fact JOIN dim USING (k)", JOIN),
            ):
                self.assertEqual(self.branches(first), [SCAN, kind], first)

    def test_branch_with_an_init_plan(self):
        self.mode("serial")
        first = "SELECT n, id, k FROM fact WHERE n > (SELECT min(k) FROM dim)"
        self.assertEqual(self.branches(first), [SCAN, SCAN])

    def test_aggregate_of_joins(self):
        join = "SELECT label, id, n FROM fact JOIN dim USING (k)"
        for mode in ("serial", "parallel"):
            self.mode(mode)
            query = f"SELECT n, max(label) FROM ({join} UNION ALL {join} WHERE n > 1) u GROUP BY n"
            plan = self.assert_same_as_stock(query, "BatchAggregate")
            self.assertFalse([node for node in walk(plan) if node["Node Type"] == "Subquery Scan"])
            self.assertEqual(len(find_nodes(plan)), 2)

    def test_branches_compute_different_values_from_one_table(self):
        branch = "SELECT {} AS x, n FROM fact JOIN dim USING (k)".format
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for second in ("label", "label || 'x'"):
                union = f"({branch('upper(label)')} UNION ALL {branch(second)}) u"
                for query in (
                    f"SELECT x, count(*) FROM {union} GROUP BY x",
                    f"SELECT min(x || '!'), max(x || '!') FROM {union}",
                    f"SELECT count(*) FILTER (WHERE x LIKE 'V%') FROM {union}",
                ):
                    self.assert_same_as_stock(query, "BatchAggregate")

    def test_other_branches_give_rows(self):
        self.mode("serial")
        for first in (
            "SELECT id + (random() * 0)::int, 1, k FROM fact WHERE n > 0",
            "(SELECT id, 1, k FROM fact ORDER BY id LIMIT 50)",
            "SELECT n, id, k FROM guarded",
        ):
            self.assertEqual(self.branches(first).count(SCAN), 1, first)
