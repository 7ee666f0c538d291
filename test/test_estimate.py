"""Estimated Size against Broadcast Size, and what Estimate Basis says."""

import bhjtest

FACTOR = 1.25

# Both sizes are rounded up to whole kB.
SLACK_KB = 1

PICK = """
CREATE FUNCTION pick(i bigint, stream int, n bigint) RETURNS int LANGUAGE sql IMMUTABLE
RETURN (hashint8extended(i, stream) & 9223372036854775807) % n;
CREATE FUNCTION noise(i int, words int) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (SELECT string_agg(md5(i || ':' || w), '') FROM generate_series(1, words) w);
CREATE FUNCTION keep(i int) RETURNS bool LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
AS 'BEGIN RETURN i > 0; END';
CREATE TABLE probe AS
SELECT i AS k, i % 7 AS j, i::bigint AS big, md5(i::text) AS code, md5(i::text)::uuid AS uid,
       date '2001-01-01' + i AS day, i::numeric AS num
FROM generate_series(1, 50) i;
"""


class EstimateCase(bhjtest.TestCase):
    def exchange(self, source, on, columns, options="ANALYZE", join="LEFT JOIN"):
        """The exchange that broadcasts the source, called b; a left join allows no other."""
        query = f"SELECT /*+ BROADCAST(b) */ p.k, {columns} FROM probe p {join} {source} ON {on}"
        return self.exchange_of(query, options)

    def exchange_of(self, query, options="ANALYZE"):
        return bhjtest.find_nodes(bhjtest.explain(self.conn, query, options), "BroadcastExchange")[
            0
        ]

    def assert_close(self, exchange):
        estimated, real = exchange["Estimated Size"], exchange["Broadcast Size"]
        self.assertLessEqual(estimated, real * FACTOR + SLACK_KB, "too high")
        self.assertLessEqual(real, estimated * FACTOR + SLACK_KB, "too low")

    def assert_all_close(self, *cases):
        for case in cases:
            with self.subTest(case):
                self.assert_close(self.exchange(*case))


class Sizes(EstimateCase):
    setup_sql = f"""{PICK}
    CREATE TABLE item AS
    SELECT i AS dense, i * 3 AS gapped, i::bigint + 4000000000000000000 AS far,
           hashint8extended(i, 0) AS sparse, md5(i::text) AS code, md5(i::text)::uuid AS uid,
           i::numeric AS num, pick(i, 1, 4000) AS repeated, (i + 3) / 4 AS clustered,
           CASE WHEN pick(i, 2, 10) = 0 THEN i END AS rare_key,
           pick(i, 3, 100)::smallint AS tiny, -pick(i, 4, 50000)::bigint AS medium,
           i % 2 = 0 AS flag,
           pick(i, 5, 1000000) / 7.0::float8 AS ratio,
           (pick(i, 6, 1000000) / 100.0)::numeric(9, 2) AS price,
           timestamp '2020-01-01' + i * interval '1 hour' AS at,
           'kind ' || pick(i, 7, 12) AS kind,
           ('street number ' || pick(i, 8, 9000))::char(25) AS street,
           'zipf ' || (1000000 / (1 + pick(i, 9, 100000))) AS skewed,
           CASE WHEN pick(i, 10, 20) = 0 THEN noise(i, 4) END AS remark,
           CASE WHEN pick(i, 11, 20) = 0 THEN i END AS seldom, NULL::text AS never
    FROM generate_series(1, 100000) i;
    CREATE TABLE article AS
    SELECT i AS k, noise(i, 5 + i % 30) AS body, repeat(md5(i::text), 200) AS packed,
           ARRAY[i, i + 1, i + 2] AS list, jsonb_build_object('id', i, 'tag', md5(i::text)) AS doc
    FROM generate_series(1, 3000) i;
    CREATE TABLE document AS SELECT i AS k, 'title ' || i AS title, noise(i, 300) AS body
    FROM generate_series(1, 400) i;
    CREATE TABLE holiday AS SELECT date '2001-01-01' + i AS day, i % 9 AS weight
    FROM generate_series(0, 9000) i;
    CREATE TABLE grid AS SELECT a, b, a * b AS product
    FROM generate_series(1, 500) a, generate_series(0, 39) b;
    CREATE TABLE scatter AS SELECT pick(i, 1, 3000) AS a, pick(i, 2, 50) AS b, i AS product
    FROM generate_series(1, 25000) i;
    CREATE TABLE piece (k int, label text, amount int) PARTITION BY RANGE (k);
    CREATE TABLE piece_1 PARTITION OF piece FOR VALUES FROM (0) TO (10000);
    CREATE TABLE piece_2 (amount int, k int, label text);
    ALTER TABLE piece ATTACH PARTITION piece_2 FOR VALUES FROM (10000) TO (20000);
    CREATE TABLE piece_3 PARTITION OF piece DEFAULT;
    CREATE TABLE piece_4 PARTITION OF piece FOR VALUES FROM (50000) TO (60000);
    INSERT INTO piece SELECT i, 'label ' || i % 300, i % 1000 FROM generate_series(0, 29999) i;
    ANALYZE probe, item, article, document, holiday, grid, scatter, piece_1, piece_2, piece_3;
    """

    def test_keys(self):
        keys = [
            "dense = p.k",
            "gapped = p.k",
            "far = p.big",
            "sparse = p.big",
            "code = p.code",
            "uid = p.uid",
            "num = p.num",
            "repeated = p.k",
            "clustered = p.k",
            "rare_key = p.k",
            "street = p.code::char(25)",
            "dense + 1 = p.k",
            "dense::bigint * 1000 = p.big",
        ]
        self.assert_all_close(*(("item b", f"b.{key}", "b.tiny") for key in keys))
        self.assert_all_close(
            ("item b", "upper(b.code) = p.code", "b.tiny"),
            ("item b", "coalesce(b.rare_key, 0) = p.k", "b.tiny"),
            ("holiday b", "b.day = p.day", "b.weight"),
            ("grid b", "b.a = p.k AND b.b = p.j", "b.product"),
            ("scatter b", "b.a = p.k AND b.b = p.j", "b.product"),
            ("item b", "b.dense = p.k AND b.kind = p.code", "b.tiny"),
        )

    def test_keys_alone(self):
        for key in ["dense", "gapped", "sparse", "repeated", "rare_key"]:
            with self.subTest(key):
                self.assert_close(
                    self.exchange_of(
                        "SELECT /*+ BROADCAST(b) */ p.k FROM probe p "
                        f"WHERE NOT EXISTS (SELECT FROM item b WHERE b.{key} = p.big)"
                    )
                )

    def test_columns(self):
        columns = [
            "dense",
            "tiny",
            "medium",
            "flag",
            "ratio",
            "price",
            "at",
            "uid",
            "code",
            "kind",
            "street",
            "skewed",
            "remark",
            "seldom",
            "never",
            "*",
        ]
        self.assert_all_close(*(("item b", "b.dense = p.k", f"b.{name}") for name in columns))

    def test_wide_columns(self):
        self.assert_all_close(
            *(
                ("article b", "b.k = p.k", f"b.{name}")
                for name in ["body", "packed", "list", "doc"]
            ),
            ("document b", "b.k = p.k", "b.body"),
        )

    def test_filters(self):
        filters = [
            "b.dense <= 20000",
            "b.dense BETWEEN 30000 AND 70000",
            "60000 < b.dense",
            "b.dense IN (3, 500, 90000)",
            "b.tiny < 30",
            "b.kind = 'kind 3'",
            "b.flag",
            "b.kind IN ('kind 1', 'kind 2')",
            "b.code LIKE 'a%'",
            "b.remark IS NOT NULL",
            "b.tiny < 10 OR NOT b.flag",
            "b.at > timestamp '2028-01-01'",
        ]
        self.assert_all_close(
            *(
                ("item b", f"b.dense = p.k AND ({condition})", "b.kind, b.remark, b.medium")
                for condition in filters
            )
        )
        self.assert_all_close(
            ("item b", "b.dense = p.k AND b.dense < 50000", "b.tiny"),
            ("item b", "b.dense = p.k AND b.at < timestamp '2021-01-01'", "b.tiny"),
            ("item b", "b.gapped = p.k AND b.clustered BETWEEN 5000 AND 9000", "b.dense"),
            ("item b", "b.repeated = p.k AND b.repeated < 1000", "b.tiny"),
            ("item b", "b.repeated = p.k AND b.tiny < 5", "b.street"),
        )

    def test_partitions(self):
        cases = [
            ("piece b", f"b.k = p.k AND {condition}", "b.label, b.amount")
            for condition in ["true", "b.k >= 15000", "b.amount < 500"]
        ]
        self.assert_all_close(*cases)
        self.conn.execute("BEGIN; ANALYZE piece")
        self.assert_all_close(*cases)

    def test_subqueries(self):
        sources = [
            "SELECT repeated AS k, count(*) AS v FROM item GROUP BY 1",
            "SELECT repeated AS k, max(code) AS v FROM item GROUP BY 1",
            "SELECT repeated AS k, string_agg(code, ',') AS v FROM item GROUP BY 1",
            "SELECT k, coalesce(packed, '') AS v FROM article OFFSET 0",
            "SELECT DISTINCT repeated AS k, flag AS v FROM item",
            "SELECT dense AS k, code AS v FROM item LIMIT 5000",
            "SELECT k, body AS v FROM article UNION ALL SELECT dense, code FROM item",
            "WITH c AS MATERIALIZED (SELECT dense AS k, street AS v FROM item) SELECT * FROM c",
            "SELECT i.dense AS k, a.body AS v FROM item i JOIN article a ON a.k = i.dense",
            "SELECT k, md5(k::text) AS v FROM generate_series(1, 20000) k OFFSET 0",
            "SELECT * FROM (VALUES "
            + ", ".join(f"({i}, 'value {i:040}')" for i in range(500))
            + ") v (k, v)",
        ]
        self.assert_all_close(*((f"({source}) b", "b.k = p.k", "b.v") for source in sources))

    def test_computed_values_are_expanded(self):
        for table, column in [("article", "packed"), ("document", "body")]:
            with self.subTest(table):
                exchange = self.exchange(
                    f"(SELECT k, {column} || '!' AS v FROM {table} OFFSET 0) b", "b.k = p.k", "b.v"
                )
                self.assert_close(exchange)
                self.assertIn("expanded width", exchange["Estimate Basis"])

    def test_values_from_a_temporary_table_are_flattened(self):
        self.conn.execute("CREATE TEMP TABLE draft AS TABLE document; ANALYZE draft")
        self.conn.set(bhjtest.MODES["parallel"])
        query = "SELECT count({}) FROM item p LEFT JOIN draft b ON b.k = p.dense"
        exchange = self.exchange_of(query.format("b.body"))
        self.assert_close(exchange)
        self.assertEqual(exchange["Estimate Basis"], "statistics, expanded width")
        self.assert_close(self.exchange_of(query.format("b.title")))

    def test_the_genetic_search_gives_the_same_estimate(self):
        query = (
            "SELECT b.kind, a.doc FROM probe p LEFT JOIN item b ON b.dense + 1 = p.k AND b.flag "
            "LEFT JOIN article a ON a.k = p.k LEFT JOIN holiday h ON h.day = p.day"
        )
        self.conn.set(bhjtest.MODES["serial"])

        def sizes():
            exchanges = bhjtest.find_nodes(
                bhjtest.explain(self.conn, query, ""), "BroadcastExchange"
            )
            return sorted(exchange["Estimated Size"] for exchange in exchanges)

        exhaustive = sizes()
        self.conn.set({"geqo_threshold": 2})
        self.assertEqual(len(exhaustive), 3)
        self.assertEqual(sizes(), exhaustive)


class Basis(EstimateCase):
    setup_sql = f"""{PICK}
    CREATE TABLE known AS SELECT i AS k, i % 100 AS g, md5(i::text) AS v
    FROM generate_series(1, 20000) i;
    CREATE TABLE fresh WITH (autovacuum_enabled = off) AS
    SELECT i AS k, noise(i, 10) AS v FROM generate_series(1, 5000) i;
    CREATE TABLE emptied (k int, v text) WITH (autovacuum_enabled = off);
    CREATE TABLE empty (k int, v text);
    CREATE TABLE fact AS SELECT i % 1000 AS k FROM generate_series(1, 200000) i;
    CREATE FUNCTION unknown_rows(OUT k int, OUT v text) RETURNS SETOF record LANGUAGE plpgsql
    AS 'BEGIN RETURN QUERY SELECT 1, ''a''; END';
    CREATE FUNCTION declared_rows(OUT k int, OUT v text) RETURNS SETOF record
    LANGUAGE plpgsql ROWS 20
    AS 'BEGIN RETURN QUERY SELECT 1, ''a''; END';
    ANALYZE probe, known, empty, emptied, fact;
    """

    def basis(self, source, condition="true"):
        return self.exchange(f"{source} b", f"b.k = p.k AND ({condition})", "b.v", "")[
            "Estimate Basis"
        ]

    def test_sources(self):
        for source, basis in [
            ("known", "statistics"),
            ("empty", "statistics"),
            ("fresh", "size on disk"),
            ("(SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v (k, v))", "known row count"),
            ("(SELECT k, k AS v FROM generate_series(1, 1000) k)", "known row count"),
            ("(SELECT k, k AS v FROM unnest('{1, 2}'::int[]) k)", "known row count"),
            ("(SELECT k, k AS v FROM unnest((SELECT array_agg(k) FROM known)) k)", "none"),
            ("unknown_rows()", "none"),
            ("declared_rows()", "declared rows"),
            ("(SELECT * FROM unknown_rows() LIMIT 10)", "limit"),
            ("(SELECT * FROM unknown_rows() ORDER BY k FETCH FIRST 10 ROWS WITH TIES)", "none"),
            ("(SELECT max(k) AS k, count(*) AS v FROM unknown_rows())", "subquery plan"),
            ("(SELECT k, count(*) AS v FROM unknown_rows() GROUP BY k)", "none"),
            ("(SELECT g AS k, count(*) AS v FROM known GROUP BY g)", "statistics, subquery plan"),
            ("(SELECT k, generate_series(1, g) AS v FROM known)", "none"),
            ("(SELECT k, v FROM known UNION SELECT * FROM unknown_rows())", "none"),
            (
                "(WITH RECURSIVE r (k, v) AS (SELECT 1, 1 UNION ALL SELECT k + 1, v FROM r "
                "WHERE k < 9) TABLE r)",
                "none",
            ),
        ]:
            with self.subTest(source):
                self.assertEqual(self.basis(source), basis)

    def test_filters_with_statistics(self):
        for condition in [
            "b.g = 1",
            "b.g <> 1",
            "b.g BETWEEN 1 AND 5",
            "b.g IN (1, 2)",
            "b.v LIKE 'a%'",
            "b.v IS NOT NULL",
            "b.g = 1 OR b.k > 100",
            "b.g = (SELECT 1)",
            "b.k < extract(year FROM now())::int",
        ]:
            with self.subTest(condition):
                self.assertEqual(self.basis("known", condition), "statistics")

    def test_opaque_filters_are_ignored(self):
        for condition in [
            "keep(b.k)",
            "b.k * 0 = 0",
            "length(b.v) > 1",
            "b.k > (SELECT 0)",
            "b.k >= b.g",
            "b.g = 1 OR keep(b.k)",
            "keep(b.k) AND b.g < 50",
        ]:
            with self.subTest(condition):
                exchange = self.exchange("known b", f"b.k = p.k AND ({condition})", "b.v")
                self.assertEqual(exchange["Estimate Basis"], "statistics, opaque filter ignored")
                self.assert_close(exchange)

    def test_statistics_on_an_expression(self):
        self.conn.execute("BEGIN; CREATE STATISTICS s ON (k % 10) FROM known; ANALYZE known")
        exchange = self.exchange("known b", "b.k = p.k AND b.k % 10 = 3", "b.v")
        self.assertEqual(exchange["Estimate Basis"], "statistics")
        self.assert_close(exchange)

    def test_a_null_expression_says_nothing_of_its_column(self):
        self.conn.execute("BEGIN; CREATE STATISTICS s ON (nullif(k % 3, 1)) FROM known")
        self.conn.execute("ANALYZE known")
        self.assert_close(
            self.exchange("known b", "b.k = p.k AND nullif(b.k % 3, 1) IS NULL", "b.v")
        )

    def test_an_opaque_join_filter_is_ignored(self):
        self.conn.set(bhjtest.MODES["serial"])
        exchange = self.exchange(
            "(SELECT x.k, y.v FROM known x JOIN known y ON x.k = y.k AND x.g - y.g = 0) b",
            "b.k = p.k",
            "b.v",
        )
        self.assertEqual(exchange["Estimate Basis"], "statistics, opaque filter ignored")
        self.assert_close(exchange)

    def test_size_on_disk_is_a_bound(self):
        exchange = self.exchange("fresh b", "b.k = p.k AND b.v <> ''", "b.v")
        self.assertEqual(exchange["Estimate Basis"], "size on disk, opaque filter ignored")
        self.assertGreaterEqual(exchange["Estimated Size"], exchange["Broadcast Size"])
        self.assertLess(exchange["Estimated Size"], exchange["Broadcast Size"] * 2)

    def test_a_table_analysed_while_empty(self):
        self.conn.execute("BEGIN; INSERT INTO emptied TABLE fresh")
        exchange = self.exchange("emptied b", "b.k = p.k", "b.v")
        self.assertEqual(exchange["Estimate Basis"], "size on disk")
        self.assertGreaterEqual(exchange["Estimated Size"], exchange["Broadcast Size"])

    def test_only_a_bounded_side_is_broadcast_unasked(self):
        for source, expected in [
            ("unknown_rows()", 0),
            ("declared_rows()", 1),
            ("(SELECT * FROM unknown_rows() LIMIT 500)", 1),
        ]:
            with self.subTest(source):
                plan = bhjtest.explain(
                    self.conn, f"SELECT count(b.v) FROM fact f LEFT JOIN {source} b USING (k)", ""
                )
                self.assertEqual(len(bhjtest.find_nodes(plan)), expected)

    def test_rows_that_a_user_may_not_read_are_not_sampled(self):
        self.conn.execute(
            """BEGIN;
            CREATE TABLE secret AS SELECT i AS k, repeat('x', 100000) AS v
            FROM generate_series(1, 100) i;
            ANALYZE secret; CREATE ROLE reader; GRANT SELECT ON probe, secret TO reader;
            CREATE POLICY open ON secret USING (true); SET ROLE reader"""
        )
        source = "(SELECT k, v || '!' AS v FROM secret OFFSET 0)"
        self.assertIn("expanded width", self.basis(source))
        self.conn.execute(
            "RESET ROLE; ALTER TABLE secret ENABLE ROW LEVEL SECURITY; SET ROLE reader"
        )
        self.assertNotIn("expanded width", self.basis(source))


class ForeignTables(EstimateCase):
    setup_sql = f"""{PICK}
    CREATE TABLE known AS SELECT i AS k, i % 10 AS g, repeat(md5(i::text), 8) AS v
    FROM generate_series(1, 20000) i;
    ANALYZE probe, known;
    """

    def setUp(self):
        super().setUp()
        if not self.conn.rows("SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'"):
            self.skipTest("postgres_fdw is not installed")
        self.conn.execute(
            f"""BEGIN; CREATE EXTENSION postgres_fdw;
            CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (dbname '{self.database}',
                host {bhjtest.literal(str(self.server.directory))},
                port '{self.conn.value("SHOW port")}');
            CREATE USER MAPPING FOR CURRENT_USER SERVER here;
            CREATE FOREIGN TABLE far (k int, g int, v text) SERVER here
            OPTIONS (table_name 'known')"""
        )

    def test_with_no_statistics(self):
        self.assertEqual(self.exchange("far b", "b.k = p.k", "b.v", "")["Estimate Basis"], "none")
        query = "SELECT count(b.v) FROM known LEFT JOIN far b USING (k)"
        advice = self.conn.value("SELECT advice FROM bhj.advise($1) WHERE relation = 'far'", query)
        self.assertIn("ANALYZE far", advice)

    def test_analysed(self):
        self.conn.execute("ANALYZE far")
        exchange = self.exchange("far b", "b.k = p.k AND b.g < 5", "b.v")
        self.assertEqual(exchange["Estimate Basis"], "statistics")
        self.assert_close(exchange)

    def test_remote_estimate(self):
        self.conn.execute("ALTER SERVER here OPTIONS (use_remote_estimate 'true')")
        for condition, basis in [
            ("b.g < 5", "remote estimate"),
            ("keep(b.k)", "remote estimate, opaque filter ignored"),
            ("b.k * 0 = 0", "remote estimate, opaque filter ignored"),
        ]:
            with self.subTest(condition):
                exchange = self.exchange("far b", f"b.k = p.k AND {condition}", "b.v")
                self.assertEqual(exchange["Estimate Basis"], basis)
                self.assert_close(exchange)
