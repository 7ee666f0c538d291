"""A broadcast variable on every node of a Citus cluster.  Skipped without Citus."""

import bhjtest
from bhjtest.citus import CitusTestCase

SETUP = """
    CREATE TABLE fact AS SELECT g AS id, g % 120 AS k FROM generate_series(1, 5000) g;
    SELECT create_distributed_table('fact', 'id', shard_count => 4);
    CREATE SCHEMA "Look Up";
"""
BROADCAST = "SELECT bhj.broadcast_cluster($1, $2, '{k}', $3)"
COUNTS = "SELECT k, count(*) AS n FROM fact WHERE k < 100 GROUP BY k"
TOTAL = "SELECT sum(bhj.value('counts', k, 'n', 0::bigint)) FROM fact"


class Variables(CitusTestCase):
    setup_sql = SETUP

    def tearDown(self):
        self.assertEqual(self.everywhere("SELECT count(*) FROM bhj.variables"), ["0"] * 3)

    def everywhere(self, query):
        return [node.psql(query).strip() for node in (self.server, *self.cluster.workers)]

    def error_of(self, sql, *parameters):
        with self.assertRaises(bhjtest.SqlError) as caught:
            self.conn.execute(sql, *parameters)
        return caught.exception

    def test_shards_read_their_own_copy(self):
        self.assertEqual(self.conn.value(BROADCAST, "counts", COUNTS, False), "100")
        expected = self.conn.value(f"SELECT sum(n * n) FROM ({COUNTS}) c")
        self.assertEqual(self.conn.value(TOTAL), expected)
        self.assertEqual(self.everywhere("SELECT uses FROM bhj.variables"), ["0", "2", "2"])

        self.assertEqual(self.error_of(BROADCAST, "counts", COUNTS, False).sqlstate, "42P07")
        self.assertEqual(self.conn.value(BROADCAST, "counts", COUNTS + " LIMIT 0", True), "0")
        self.assertEqual(self.conn.value(TOTAL), "0")

        self.cluster.workers[0].psql("SELECT bhj.destroy('counts')")
        self.assertEqual(self.error_of(TOTAL).sqlstate, "42P01")
        self.conn.execute("SELECT bhj.destroy_cluster('counts')")
        self.assertEqual(self.error_of("SELECT bhj.destroy_cluster('counts')").sqlstate, "42P01")

    def test_every_node_gets_the_same_values(self):
        query = r"""
            SELECT k, random() AS "a ""b", clock_timestamp() AS at, date '2001-02-03' AS day,
                   interval '-1 day 2 hours' AS span, E'it''s "\\{,}' COLLATE "POSIX" AS text,
                   'NULL' AS word, nullif(k, 2) AS sometimes, 'x'::char(3) AS padded,
                   ARRAY[[k, NULL]] AS list, '\x00ff'::bytea AS bytes, 1.50::numeric(5, 2) AS price
            FROM generate_series(1, 3) k"""
        self.conn.set({"datestyle": "SQL, DMY", "intervalstyle": "sql_standard"})
        self.conn.set({"extra_float_digits": -5, "search_path": '"Look Up"'})
        self.conn.execute(BROADCAST, '"V"', query, False)
        copies = self.everywhere('SELECT v FROM "Look Up"."V" v ORDER BY k;\n\\d "Look Up"."V"')
        self.assertIn("2001-02-03", copies[0])
        self.assertEqual(copies, copies[:1] * 3)
        self.conn.execute("SELECT bhj.destroy_cluster($1)", '"V"')

    def test_a_second_call_repairs_a_failed_one(self):
        down = self.cluster.workers[1]
        for call in (
            "SELECT bhj.broadcast_cluster('v', 'SELECT 1 AS k', '{k}')",
            "SELECT bhj.destroy_cluster('v')",
        ):
            down.stop()
            message = self.error_of(call).message
            down.start()
            self.assertIn(f":{down.settings['port']}", message)
            self.assertNotIn(f":{self.cluster.workers[0].settings['port']}", message)
            self.conn.execute(call)
            self.assertEqual(len(set(self.everywhere("SELECT rows FROM bhj.variables"))), 1)

    def test_the_remains_of_a_failed_call_can_be_destroyed(self):
        self.cluster.workers[1].psql("CREATE TABLE taken ()")
        error = self.error_of(BROADCAST, "taken", "SELECT 1 AS k", False)
        self.assertIn("is not a broadcast variable", error.detail)
        self.cluster.workers[1].psql("DROP TABLE taken")
        self.conn.execute("SELECT bhj.destroy_cluster('Taken')")
