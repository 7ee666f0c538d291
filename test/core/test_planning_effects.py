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
