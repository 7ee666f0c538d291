"""Seeded fuzzing of hints: no text is an error, and a plan follows each hint or warns about it."""

import random
import re

import bhjtest

TABLES = [f"t{i}" for i in range(13)]
METHODS = {
    "BROADCAST": bhjtest.JOIN,
    "MERGE": "Merge Join",
    "SHUFFLE_HASH": "Hash Join",
    "SHUFFLE_REPLICATE_NL": "Nested Loop",
}
PIECES = [
    *METHODS,
    *"NO_BROADCAST mapjoin MergeJoin Leading Set t0 t1 t1 public x 1 é 漢字 $$ \\ %s %n".split(),
    *'((()))""\'`,,..;+-*/#',
    *[" ", " ", "\n", "\r", "\t", "--", "/*", "*/", "/*+", "é" * 70, "BROADCAST(t1)"],
]


def aliases(node):
    return {n["Alias"] for n in bhjtest.walk(node) if "Alias" in n}


def follows(plan, hint, table):
    if hint == "NO_BROADCAST":
        return all(table not in aliases(n) for n in bhjtest.find_nodes(plan, "BroadcastExchange"))
    return any(
        aliases(side) == {table}
        for join in bhjtest.find_nodes(plan, METHODS[hint])
        for side in join["Plans"][1 if hint == "BROADCAST" else 0 :]
    )


class Hints(bhjtest.TestCase):
    setup_sql = "".join(
        f"CREATE TABLE {table} AS SELECT g AS id, g % 40 + 1 AS k"
        f" FROM generate_series(1, {50 + 37 * i}) g; ANALYZE {table};"
        for i, table in enumerate(TABLES)
    )

    def test_no_text_is_an_error(self):
        rng = random.Random(1)
        query = "SELECT count(*) FROM t0 JOIN t1 USING (id)"
        warned = 0
        for _ in range(1500):
            text = "".join(rng.choices(PIECES, k=rng.randint(1, 14)))
            in_comment = rng.random() < 0.5
            self.conn.set({"bhj.hints": "" if in_comment else text})
            comment = re.sub(r"/+(?=\*)|(?<=\*)/+", "", text) if in_comment else ""
            with self.subTest(text=text, in_comment=in_comment):
                result = self.conn.execute(f"/*+ {comment} */ {query}")
                self.assertEqual(result.rows, [("50",)])
                for notice in result.notices:
                    self.assertEqual(notice.severity, "WARNING")
                    notice.message.encode()  # It has no broken character.
                warned += bool(result.notices)
        self.assertGreater(warned, 1000)

    def test_hint_belongs_to_its_own_statement(self):
        query, hint = "SELECT count(*) FROM t0 JOIN t1 USING (id)", "/*+ BROADCAST(misspelt) */"
        for text, warnings in (
            (f"{hint} {query}; {query}", 1),
            (f"{query}; {hint} {query}", 1),
            (f"{query};\n\n{query} {hint};\n{query}", 1),
            (f"{query}; {hint} -- done;\n{query}", 1),
            (f"{hint} {query}; -- done;\n{query}", 1),
            (f"{query}; -- {hint};\n{query}", 0),
        ):
            self.assertEqual(len(self.conn.execute(text).notices), warnings, text)

    def test_hint_without_a_join(self):
        (notice,) = self.conn.execute("SELECT /*+ BROADCAST(t0) */ count(*) FROM t0").notices
        self.assertIn("not joined to anything", str(notice))

    def test_plan_follows_or_warns(self):
        rng = random.Random(2)
        for _ in range(150):
            tables = rng.sample(TABLES, rng.randint(2, 6))
            joins = "".join(
                f" {rng.choice(['', '', '', 'LEFT', 'RIGHT', 'FULL'])} JOIN {table}"
                f" ON {table}.id = {rng.choice(tables[:i])}.k"
                for i, table in enumerate(tables[1:], 1)
            )
            hints = {(rng.choice([*METHODS, "NO_BROADCAST"]), rng.choice(tables)) for _ in range(3)}
            comment = " ".join(f"{hint}({table})" for hint, table in sorted(hints))
            query = f"SELECT /*+ {comment} */ count(*) FROM {tables[0]}{joins}"
            settings = {
                **bhjtest.MODES["parallel"],
                "max_parallel_workers_per_gather": rng.choice([0, 0, 2]),
                "bhj.force": rng.choice(["on", "off"]),
                "geqo_threshold": rng.choice([2, 12]),
            }
            with self.subTest(query=query, settings=settings):
                self.conn.set(settings)
                plan = bhjtest.explain(self.conn, query, "COSTS OFF")
                warnings = " ".join(notice.message for notice in self.conn.notices)
                for hint, table in hints:
                    self.assertNotEqual(follows(plan, hint, table), f" {hint}({table})" in warnings)
                rows = self.conn.rows(query)
                with self.conn.settings({"bhj.enable": "off"}):
                    self.assertEqual(rows, self.conn.rows(query))

    def test_every_dimension_of_a_wide_star(self):
        hints = list(zip(list(METHODS) * 3, TABLES[1:]))
        query = "SELECT /*+ {} */ count(*) FROM {} WHERE {}".format(
            " ".join(f"{hint}({table})" for hint, table in hints),
            ", ".join(TABLES),
            " AND ".join(f"{table}.id = t0.k + {i}" for i, table in enumerate(TABLES[1:])),
        )
        plan = self.assert_same_as_stock(query)
        for hint, table in hints:
            self.assertTrue(follows(plan, hint, table), (hint, table))
