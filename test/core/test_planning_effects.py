"""Planning does not fail, wait or take long where stock's does not."""

import bhjtest


class Planning(bhjtest.TestCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, g % 5 AS kind FROM generate_series(1, 100) g;
        CREATE TABLE fact AS SELECT g AS id, g % 100 AS k FROM generate_series(1, 20000) g;
        ANALYZE;
    """

    def test_join_filter_is_not_evaluated(self):
        self.assert_same_as_stock(
            "SELECT count(kind) FROM fact f LEFT JOIN dim d ON f.k = d.k "
            "AND (id > kind - 10 OR id + kind < current_setting('app.missing')::int)"
        )

    def test_function_that_plans_a_join_is_called_once_more(self):
        self.conn.execute(
            "BEGIN; SET LOCAL track_functions = 'all';"
            "CREATE FUNCTION tenant() RETURNS int STABLE LANGUAGE plpgsql "
            "AS $$ DECLARE n int; BEGIN "
            "EXECUTE 'SELECT min(kind) FROM fact JOIN dim USING (k)' INTO n; RETURN n; END $$;"
            "EXPLAIN SELECT * FROM fact f, dim a, dim b, dim c "
            "WHERE a.k = f.k AND b.k = f.id AND c.k = f.id / 2 "
            "AND a.kind = tenant() AND b.kind = tenant() AND c.kind = tenant()"
        )
        calls = self.conn.value("SELECT pg_stat_get_xact_function_calls('tenant'::regproc)")
        self.assertLessEqual(int(calls), 6)

    def chain(self, length, link):
        """A join to the last of some CTEs, each of which reads the one before as {0}."""
        links = (f"c{i + 1} AS MATERIALIZED ({link.format(f'c{i}')})" for i in range(length))
        return (
            f"WITH c0 AS MATERIALIZED (SELECT k FROM dim), {', '.join(links)} "
            f"SELECT count(*) FROM fact JOIN c{length} USING (k)"
        )

    def test_long_chain_of_ctes(self):
        self.conn.set({"jit": "off"})
        for length, terms in (60, 200), (1500, 1):
            query = self.chain(length, f"SELECT k {'+ 0' * terms} AS k FROM {{0}}")
            self.assertEqual(int(self.conn.value(query)), 19800)

    def test_ctes_that_are_each_read_twice(self):
        query = self.chain(22, "SELECT a.k FROM {0} a JOIN {0} b USING (k)")
        self.conn.set({"statement_timeout": "5s"})
        self.conn.execute("SELECT * FROM bhj.advise($1)", query)
        self.conn.execute(f"EXPLAIN /*+ BROADCAST(dim) */ {query}")

    def test_locked_toast_table(self):
        self.conn.execute(
            "CREATE TABLE note AS SELECT k, k::text AS body FROM dim; ANALYZE note;"
            "SET lock_timeout = '1s'"
        )
        toast = self.conn.value(
            "SELECT reltoastrelid::regclass::text FROM pg_class WHERE relname = 'note'"
        )
        self.connect().execute(f"BEGIN; CLUSTER {toast} USING {toast.split('.')[1]}_index")
        self.assert_same_as_stock(
            "SELECT count(*) FROM fact f JOIN note ON f.k::text = lower(body)"
        )

    def test_many_columns_are_sampled_together(self):
        names = [f"c{i}" for i in range(600)]
        columns = ", ".join(f"(k % 10)::text AS {name}" for name in names)
        self.conn.execute(
            f"CREATE TABLE wide AS SELECT k, {columns} FROM dim; SET statement_timeout = '3s'"
        )
        self.conn.execute(
            "EXPLAIN SELECT /*+ BROADCAST(w) */ max(line) FROM fact JOIN "
            f"(SELECT k, concat(ARRAY[{', '.join(names)}]) AS line FROM wide OFFSET 0) w USING (k)"
        )

    def test_filter_that_no_branch_needs_is_not_evaluated(self):
        self.assert_same_as_stock(
            "SELECT count(*) FROM fact JOIN (SELECT k, 1 AS part FROM dim "
            "UNION ALL SELECT k, 2 FROM dim) u USING (k) "
            "WHERE part = current_setting('app.missing')::int OR part > 0"
        )
