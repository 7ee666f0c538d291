"""An ordinary role gets through bhj's nodes what it would get without them, and no more."""

from bhjtest import MODES
from forced import ForcedCase

QUERY = "SELECT d.label, sum(f.id) FROM {} f JOIN {} d USING (k) WHERE {} GROUP BY 1"


class Privileges(ForcedCase):
    setup_sql = """
        DROP ROLE IF EXISTS ordinary;
        CREATE ROLE ordinary LOGIN;
        CREATE TABLE dim AS SELECT g AS k, g AS salary,
            CASE WHEN g % 2 = 0 THEN 'open' ELSE 'hidden' END AS label
            FROM generate_series(1, 20) g;
        CREATE TABLE fact AS SELECT g AS id, g % 23 AS k,
            CASE WHEN g % 3 = 0 THEN 'open' ELSE 'hidden' END AS label
            FROM generate_series(1, 600) g;
        CREATE TABLE ungranted AS TABLE dim;
        ANALYZE;
        ALTER TABLE dim ENABLE ROW LEVEL SECURITY;
        ALTER TABLE fact ENABLE ROW LEVEL SECURITY;
        CREATE POLICY open ON dim USING (md5(label) = md5('open'));
        CREATE POLICY open ON fact USING (md5(label) = md5('open'));
        CREATE VIEW dim_view WITH (security_barrier) AS
            SELECT k, label FROM dim WHERE md5(label) = md5('open');
        CREATE VIEW fact_view WITH (security_barrier) AS
            SELECT f.* FROM fact f JOIN dim d USING (k)
            WHERE md5(f.label || d.label) = md5('openopen');
        GRANT SELECT (k, label) ON dim TO ordinary;
        GRANT SELECT ON fact, dim_view, fact_view TO ordinary;
        CREATE SCHEMA AUTHORIZATION ordinary;

        SET ROLE ordinary;
        CREATE FUNCTION tell(label text) RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE
            COST 0.001 AS $$ BEGIN RAISE NOTICE '%', label; RETURN label; END $$;
    """

    def setUp(self):
        super().setUp()
        self.admin, self.conn = self.conn, self.connect("ordinary")

    def test_functions_see_no_hidden_row(self):
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for tables in (("fact", "dim"), ("fact_view", "dim_view")):
                for condition in (
                    "tell(f.label) > '' AND tell(d.label) > ''",
                    "tell(f.label) = tell(d.label)",
                    "tell(f.label || d.label) > ''",
                ):
                    query = QUERY.format(*tables, condition)
                    self.assert_same_as_stock(query)
                    told = {notice.message for notice in self.conn.execute(query).notices}
                    self.assertIn(told, ({"open"}, {"openopen"}), query)

    def test_cached_plan_follows_the_role(self):
        self.admin.set(MODES["serial"])
        self.admin.execute(f"PREPARE q AS {QUERY.format('fact', 'dim', 'true')}")
        self.assertEqual(len(self.admin.rows("EXECUTE q")), 2)
        self.admin.execute("SET ROLE ordinary")
        self.assertEqual([label for label, _ in self.admin.rows("EXECUTE q")], ["open"])

    def test_tables_and_columns(self):
        self.mode("serial")
        for query in (
            QUERY.format("fact", "dim", "d.salary > f.id"),
            QUERY.format("fact", "ungranted", "true"),
            "EXPLAIN " + QUERY.format("fact", "ungranted", "true"),
        ):
            with self.assert_error("42501", "permission denied for table"):
                self.conn.execute(query)

    def test_typed_loops_need_the_right_to_execute(self):
        self.admin.set(MODES["serial"])
        for function, condition in (
            ("int4pl", "f.id + 1 > 0"),
            ("int4gt", "f.id > 0"),
            ("int4eq", "true"),
            ("int48ne", "f.id <> ALL ('{1}'::int8[])"),
            ("int8(int4)", "f.id::int8 > 0"),
            ("sum(int4)", "true"),
        ):
            self.admin.execute(
                f"BEGIN; REVOKE ALL ON FUNCTION {function} FROM PUBLIC; SET ROLE ordinary"
            )
            with self.subTest(function), self.assert_error("42501", "function|aggregate"):
                self.admin.execute(QUERY.format("fact", "dim", condition))
            self.admin.execute("ROLLBACK")

    def test_operators_on_the_search_path_are_not_taken_for_cores(self):
        self.conn.execute(
            """
            BEGIN;
            CREATE OPERATOR + (leftarg = int, rightarg = int, function = int4mi);
            CREATE OPERATOR < (leftarg = int, rightarg = int, function = int4gt);
            CREATE AGGREGATE sum(int) (sfunc = int4larger, stype = int, combinefunc = int4larger);
            SET search_path = ordinary, pg_catalog, public"""
        )
        self.mode("serial")
        self.assert_same_as_stock(QUERY.format("fact", "dim", "f.id + 100 < 50"), "BatchAggregate")

    def test_statistics_and_the_cap(self):
        self.assertTrue(self.conn.rows("TABLE bhj.stats"))
        for statement in ("SELECT bhj.stats_reset()", "SET bhj.max_broadcast_size = '9GB'"):
            with self.assert_error("42501"):
                self.conn.execute(statement)
