"""BatchAggregate's loops, other aggregates' own functions, and group keys."""

from bhjtest import find_nodes
from forced import ForcedCase

NODE = "BatchAggregate"
JOIN = "fact f LEFT JOIN dim d USING (k)"
UNSPLITTABLE = "count(DISTINCT small)"


class Aggregates(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || nullif(g % 5, 0) AS label, g % 3 AS small
            FROM generate_series(1, 20) g;
        CREATE TABLE fact AS SELECT g AS id, g % 23 AS k,
                CASE WHEN g % 23 <> 3 AND g % 7 > 0 THEN g * 37 % 2001 - 1000 END AS n
            FROM generate_series(1, 6000) g;
        CREATE TABLE keyed AS TABLE dim;
        ALTER TABLE keyed ADD PRIMARY KEY (k);
        ANALYZE;

        CREATE FUNCTION add_product(numeric[], int, int) RETURNS numeric[]
            LANGUAGE plpgsql PARALLEL SAFE AS $$
            BEGIN $1[1] := $1[1] + coalesce($2 * $3, 0); $1[2] := $1[2] + 1; RETURN $1; END $$;
        CREATE FUNCTION add_arrays(numeric[], numeric[]) RETURNS numeric[]
            PARALLEL SAFE COST 1 RETURN ARRAY[$1[1] + $2[1], $1[2] + $2[2]];
        CREATE AGGREGATE dot(int, int) (sfunc = add_product, stype = numeric[], initcond = '{0,0}',
            combinefunc = add_arrays, parallel = safe);
        CREATE FUNCTION larger(anyelement, anyelement) RETURNS anyelement
            LANGUAGE sql STRICT PARALLEL SAFE COST 1 AS 'SELECT greatest($1, $2)';
        CREATE AGGREGATE largest(anyelement) (sfunc = larger, stype = anyelement,
            combinefunc = larger, parallel = safe);
        CREATE AGGREGATE mean(numeric) (sfunc = numeric_avg_accum, stype = internal,
            finalfunc = numeric_avg, combinefunc = numeric_avg_combine,
            serialfunc = numeric_avg_serialize, deserialfunc = numeric_avg_deserialize,
            parallel = safe);
        CREATE AGGREGATE unsplittable(int8) (sfunc = int8pl, stype = int8);
        CREATE AGGREGATE ten_more(int) (sfunc = int4pl, stype = int, initcond = '10',
            combinefunc = int4pl);
        CREATE FUNCTION add_text(text, anyelement) RETURNS text LANGUAGE sql
            AS 'SELECT greatest($1, $2::text)';
        CREATE FUNCTION with_type(text, anyelement) RETURNS text LANGUAGE sql
            AS 'SELECT $1 || pg_typeof($2)';
        CREATE AGGREGATE described(anyelement) (sfunc = add_text, stype = text,
            combinefunc = text_larger, finalfunc = with_type, finalfunc_extra);
    """

    def check_complete(self, query):
        (node,) = find_nodes(self.assert_same_as_stock(query, NODE), NODE)
        self.assertEqual(node["Partial Mode"], "Simple", query)
        return node

    def check(self, *aggregates):
        """Complete and partial: ungrouped, with groups of only nulls, and with no row at all."""
        outputs = ", ".join(aggregates)
        for rest in ("", "GROUP BY d.k", "WHERE id + coalesce(small, 0) < 0"):
            self.mode("serial")
            self.check_complete(f"SELECT {outputs}, {UNSPLITTABLE} FROM {JOIN} {rest}")
            self.mode("parallel")
            self.assert_same_as_stock(f"SELECT {outputs} FROM {JOIN} {rest}", NODE)

    def test_counts(self):
        self.check("count(*)", "count(n)", "count(label)", "count(*) FILTER (WHERE n > small)")

    def test_sums_and_averages(self):
        values = ("n::int2", "n * 2000000", "n * 9000000000000000", "abs(n) * 9000000000000000")
        values += ("n::float4", "n::float8 / 4", "n * 0.01", "n * 140000000000.001")
        values += ("round(n / 7.0, id % 20)", "n * 10::numeric ^ (id % 30)")
        self.check(*(f"sum({v})" for v in values))
        self.check(*(f"avg({v})" for v in values))

    def test_nan_and_infinity(self):
        special = (
            "CASE id WHEN 1 THEN 'NaN' WHEN 2 THEN 'inf' WHEN 4 THEN '-inf' WHEN 5 THEN 'inf' "
        )
        special += "WHEN 28 THEN '-inf' WHEN 98 THEN 'inf' ELSE n::{} END"
        self.check(*(
            f"{name}({special.format(type)})"
            for name in ("sum", "avg", "min", "max")
            for type in ("float4", "float8", "numeric")
        ))  # fmt: skip

    def test_float_overflow(self):
        self.mode("serial")
        for aggregate in ("sum(id::float4 * 1e34::float4)", "sum(id * 1e304::float8)",
                          "avg(id * 1e200::float8)"):  # fmt: skip
            with self.assert_error("22003", "overflow"):
                self.conn.execute(f"SELECT {aggregate}, max(small) FROM {JOIN}")

    def test_least_and_greatest(self):
        values = ("n::int2", "n", "n * 9000000000000000", "n::float4", "n::float8", "n::money")
        values += ("n * 0.01", "n * 10::numeric ^ (id % 30)", "date '2000-01-01' + n")
        values += (
            "time '12:00' + n * interval '1 s'",
            "to_timestamp(n)",
            "to_timestamp(n)::timestamp",
        )
        self.check(*(f"min({v}), max({v})" for v in values))
        self.check("bool_and(n > -990)", "every(n < 2000)", "bool_or(n > 990)", "bool_or(n > 2000)")

    def test_shared_states_in_either_order(self):
        sharing = ["sum(n::int8)", "avg(n::int8)", "sum(n * 0.5)", "mean(n * 0.5)", "avg(n * 0.5)"]
        sharing += ["avg(n::float8)", "round(stddev(n::float8)::numeric, 6)"]
        sharing += ["sum(n * 0.5) FILTER (WHERE small = 1)"]
        self.check(*sharing)
        self.check(*reversed(sharing))

    def test_aggregates_without_a_loop(self):
        self.check(
            "max(label)", "bit_xor(n)", "variance(n)", "stddev(n * 0.5)", "max(ARRAY[n, id])"
        )
        self.check("avg(n * interval '1 s')", "regr_count(n, small)")

    def test_user_defined(self):
        self.check("dot(n, small)", "largest(n)", "largest(label || n)")

    def test_what_is_unsafe_to_split_is_done_whole(self):
        self.mode("serial")
        self.check_complete(f"SELECT ten_more(small), described(n) FROM {JOIN} GROUP BY label")
        self.mode("parallel")
        self.parallel = False
        self.check_complete(f"SELECT ten_more(small) FROM {JOIN}")

    def test_count_distinct(self):
        self.mode("serial")
        values = ("n", "label", "upper(label)", "coalesce(label, 'x')", "n::text", "ARRAY[small]")
        values += ("round(n % 3, id % 3)", "n % 2 * 0::float8", "7", "NULL::int")
        counts = ", ".join(f"count(DISTINCT {value})" for value in values)
        counts += ", count(DISTINCT 100 / n) FILTER (WHERE n <> 0), count(n), sum(n)"
        for rest in ("", "GROUP BY d.k", "GROUP BY ROLLUP (small, label)", "WHERE id + k < 0"):
            self.check_complete(f"SELECT {counts} FROM {JOIN} {rest}")

    def test_grouping_sets(self):
        self.mode("serial")
        for keys, sets in (
            ("label, small", "ROLLUP (label, small)"),
            ("label, small, n % 2", "CUBE (label, small, n % 2)"),
            ("small, small + f.k", "small, ROLLUP (small + f.k)"),
            ("small, label", "GROUPING SETS ((small), (label), (small), (), ())"),
            ("upper(label), f.k", "DISTINCT ROLLUP (upper(label), f.k), ROLLUP (f.k)"),
        ):
            outputs = f"{keys}, GROUPING({keys}), count(*), sum(small), max(label)"
            for where in ("", "WHERE id + coalesce(small, 0) < 0"):
                self.check_complete(f"SELECT {outputs} FROM {JOIN} {where} GROUP BY {sets}")
        self.check_complete(f"SELECT count(label) FROM {JOIN} GROUP BY GROUPING SETS ((), ())")

    def test_grouping_of_a_redundant_key(self):
        self.mode("serial")
        for keys, where in (("d.k, label", ""), ("d.k, f.k", ""), ("small, n", "WHERE small = 1")):
            self.check_complete(
                f"SELECT {keys}, GROUPING({keys}), count(*)"
                f" FROM fact f JOIN keyed d ON d.k = f.k {where} GROUP BY {keys}"
            )

    def test_constant_and_repeated_keys_in_sets(self):
        self.mode("serial")
        self.assert_same_as_stock(f"SELECT 1 + 1, label, count(*) FROM {JOIN} GROUP BY CUBE (1, 2)")
        self.assert_same_as_stock(
            f"SELECT a, b FROM (SELECT small a, small b FROM {JOIN}) s GROUP BY CUBE (a, b)"
        )
        self.assert_same_as_stock(
            f"SELECT GROUPING(1 + 0), GROUPING(0 + 1), count(*) FROM {JOIN}"
            " GROUP BY ROLLUP (1 + 0, 0 + 1)"
        )

    def test_having_keeps_the_order_of_core(self):
        self.mode("serial")
        guard, risk = ("count(*) < (SELECT 6000)", "1 / (count(*) - 6000) + max(small) < 2")
        for rest in (f"GROUP BY id > 0 HAVING {risk} AND {guard}",
                     "GROUP BY ROLLUP (label) HAVING count(*) + 1 + count(n) * 0 + count(id) * 0"
                     f" < 6001 AND {risk}"):  # fmt: skip
            node = self.check_complete(f"SELECT {UNSPLITTABLE} FROM {JOIN} {rest}")
            self.assertGreater(node["Rows Removed by Filter"], 0)

    def test_select_distinct(self):
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for rest in ("", "WHERE small = 1", "WHERE small = d.k", "WHERE id + f.k < 0"):
                query = f"SELECT DISTINCT label, small, d.k FROM {JOIN} {rest}"
                self.assert_same_as_stock(query, NODE)

    def test_distinct_on_is_left_to_core(self):
        self.mode("serial")
        query = f"SELECT DISTINCT ON (small) small, id FROM {JOIN} ORDER BY small, id"
        self.assertFalse(find_nodes(self.assert_same_as_stock(query), NODE))

    def test_columns_that_depend_on_the_key(self):
        query = "SELECT d.k, label, small, sum(n) FROM fact f JOIN keyed d USING (k) GROUP BY d.k"
        for mode in ("serial", "parallel"):
            self.mode(mode)
            (node,) = find_nodes(self.assert_same_as_stock(query, NODE), NODE)
            self.assertEqual(node["Group Key"], ["d.k"])

    def test_more_aggregates_than_a_row_has_columns(self):
        self.mode("serial", {"enable_hashagg": "off"})
        for count, batched in ((1663, True), (1664, False)):
            sums = ", ".join(f"sum(id + {i})" for i in range(count))
            query = f"SELECT greatest({sums}) FROM {JOIN} WHERE id < 50 GROUP BY small::money"
            self.assertEqual(bool(find_nodes(self.assert_same_as_stock(query), NODE)), batched)

    def test_privilege_to_execute(self):
        self.mode("serial")
        self.conn.execute(
            "BEGIN; REVOKE EXECUTE ON FUNCTION mean(numeric) FROM PUBLIC;"
            " SET LOCAL ROLE pg_read_all_data"
        )
        with self.assert_error("42501", "mean"):
            self.conn.execute(f"SELECT mean(n), max(small) FROM {JOIN}")

    def test_other_aggregates_are_left_to_core(self):
        self.mode("serial")
        for aggregate in (
            "unsplittable(small)",
            "sum(DISTINCT small)",
            "count(DISTINCT small::money)",
            "max(small ORDER BY id)",
            "sum(small + (random() * 0)::int)",
            "mode() WITHIN GROUP (ORDER BY small)",
        ):
            plan = self.assert_same_as_stock(f"SELECT {aggregate} FROM {JOIN}")
            self.assertFalse(find_nodes(plan, NODE), aggregate)

    def test_array_agg_is_not_sent_and_received(self):
        self.mode("serial")
        self.conn.execute("BEGIN; CREATE TYPE unsendable AS (item aclitem)")
        self.conn.set({"client_encoding": "LATIN1"})
        for argument in (
            "ROW((acldefault('r', 10))[small])::unsendable",
            "label || chr(8364)",
            "ARRAY[small]",
        ):
            plan = self.assert_same_as_stock(
                f"SELECT cardinality(array_agg({argument})) FROM {JOIN}"
            )
            self.assertFalse(find_nodes(plan, NODE), argument)

        plan = self.assert_same_as_stock(f"SELECT cardinality(array_agg(n)) FROM {JOIN}")
        self.assertEqual(bool(find_nodes(plan, NODE)), self.server.installation.version >= 16)

    def test_group_keys(self):
        self.mode("serial")
        for keys in (
            "label", "small", "label, small, f.k", "n", "id / 3", "-id / 3, label", "n % 2 = 0",
            "n * 9000000000000000", "upper(label), n::float8", "md5(n::text)::uuid",
            "coalesce(label, 'v1')", "9223372036854775807 - id % 900",
            "(-9223372036854775808) + id % 9",
            "round(n % 3, id % 3)", "n % 2 * 0::float8", "(small || repeat(' ', id % 2))::bpchar",
            "'constant'::text", "ARRAY[small]",
        ):  # fmt: skip
            query = f"SELECT count(*), sum(id), max(small) FROM {JOIN} GROUP BY {keys}"
            for hashing in ("on", "off"):
                with self.subTest(keys), self.conn.settings({"enable_hashagg": hashing}):
                    self.assert_same_as_stock(query, NODE)
            if "constant" not in keys:
                self.check_complete(f"SELECT count(*), {UNSPLITTABLE} FROM {JOIN} GROUP BY {keys}")

    def test_key_fixed_by_a_condition(self):
        self.mode("serial")
        for k in (2, 99):
            self.assert_same_as_stock(
                f"SELECT n, sum(small) FROM {JOIN} WHERE n = {k * 100} GROUP BY n", NODE
            )
