"""bhj.broadcast_timeout and bhj.stats, as joins use them."""

from bhjtest import explain, find_nodes, literal
from forced import ForcedCase

QUERY = "SELECT count(*), max(d.k) FROM fact LEFT JOIN {} d USING (k)"
SLOW = QUERY.format("(SELECT * FROM dim WHERE stalls(k, 4))")


class Timeout(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k FROM generate_series(1, 10) g;
        CREATE TABLE fact AS SELECT g AS id, g % 20 AS k FROM generate_series(1, 40000) g;
        ANALYZE;
        CREATE FUNCTION stalls(k int, at int, seconds float8 DEFAULT 600) RETURNS boolean
            LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
            BEGIN PERFORM pg_sleep(seconds) WHERE k = at; RETURN true; END $$;
        CREATE VIEW stalling AS SELECT k FROM dim WHERE stalls(k, 4);
    """

    def setUp(self):
        super().setUp()
        self.conn.execute("SELECT bhj.stats_reset()")

    def stats(self):
        query = "SELECT broadcasts, bytes, fallbacks, timeouts FROM bhj.stats WHERE datname = $1"
        return [int(value) for value in self.conn.rows(query, self.database)[0]]

    def assert_times_out(self, query, relation):
        before = self.stats()[3]
        self.conn.set({"bhj.broadcast_timeout": "100ms", "statement_timeout": "30s"})
        with self.assert_error(
            "57014", rf'(?s)bhj.broadcast_timeout.*"{relation}".*100 ms.*\d+ rows? collected'
        ):
            self.conn.execute(query)
        self.assertEqual(self.stats()[3], before + 1)
        with self.conn.settings({"bhj.broadcast_timeout": "30s"}):
            self.assert_same_as_stock(QUERY.format("dim"))

    def test_sleeping_function_in_leader_or_worker(self):
        for mode in ("serial", "parallel", "no leader"):
            self.mode(mode)
            self.assert_times_out(SLOW, "dim")

    def test_slow_foreign_server(self):
        if not self.conn.rows("SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'"):
            self.skipTest("this PostgreSQL has no postgres_fdw")
        self.conn.execute(
            f"""
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER self FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
                host {literal(self.server.directory)}, port '5432',
                dbname {literal(self.database)});
            CREATE USER MAPPING FOR PUBLIC SERVER self OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE remote (k int) SERVER self OPTIONS (table_name 'dim');
            SELECT * FROM remote"""
        )
        # Connected already, since the limit could pass before there is a query to cancel.
        self.conn.execute("ALTER FOREIGN TABLE remote OPTIONS (SET table_name 'stalling')")
        self.mode("serial")
        self.assert_times_out(QUERY.format("remote"), "remote")

    def test_probing_does_not_count(self):
        self.mode("serial", {"bhj.broadcast_timeout": "400ms"})
        self.conn.execute(QUERY.format("dim") + " WHERE stalls(id, 9000, 0.45)")
        self.assertEqual(self.stats()[::3], [1, 0])

    def test_each_broadcast_and_fallback_counts_once(self):
        for mode in ("serial", "parallel", "no leader"):
            self.conn.execute("SELECT bhj.stats_reset()")
            self.mode(mode)
            query = "SELECT max(b.k) FROM fact a LEFT JOIN fact b USING (id)"
            (exchange,) = find_nodes(explain(self.conn, query), "BroadcastExchange")
            self.conn.set({"bhj.max_broadcast_size": "64kB"})
            self.conn.execute(query.replace("b.k", "b.k + b.id"))
            broadcasts, size, fallbacks, timeouts = self.stats()
            self.assertEqual((broadcasts, fallbacks, timeouts), (1, 1, 0))
            self.assertEqual(-(-size // 1024), exchange["Broadcast Size"])
