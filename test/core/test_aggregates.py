"""BatchAggregate's loops, other aggregates' own functions, group keys and memory."""

import bhjtest
from bhjtest import find_nodes
from forced import ForcedCase

NODE = "BatchAggregate"
JOIN = "fact f LEFT JOIN dim d USING (k)"


class Aggregates(ForcedCase):
    setup_sql = """
        CREATE TABLE dim AS SELECT g AS k, 'v' || nullif(g % 5, 0) AS label, g % 3 AS small
            FROM generate_series(1, 20) g;
        CREATE TABLE fact AS SELECT g AS id, g % 23 AS k,
                CASE WHEN g % 23 <> 3 AND g % 7 > 0 THEN g * 37 % 2001 - 1000 END AS n
            FROM generate_series(1, 6000) g;
        CREATE TABLE many AS SELECT g AS id, g % 23 AS k FROM generate_series(1, 60000) g;
        ANALYZE;

        CREATE FUNCTION add_product(numeric[], int, int) RETURNS numeric[]
            LANGUAGE plpgsql PARALLEL SAFE AS $$
            BEGIN $1[1] := $1[1] + coalesce($2 * $3, 0); $1[2] := $1[2] + 1; RETURN $1; END $$;
        CREATE FUNCTION add_arrays(numeric[], numeric[]) RETURNS numeric[]
            PARALLEL SAFE RETURN ARRAY[$1[1] + $2[1], $1[2] + $2[2]];
        CREATE AGGREGATE dot(int, int) (sfunc = add_product, stype = numeric[], initcond = '{0,0}',
            combinefunc = add_arrays, parallel = safe);
        CREATE FUNCTION larger(anyelement, anyelement) RETURNS anyelement
            LANGUAGE sql STRICT PARALLEL SAFE AS 'SELECT greatest($1, $2)';
        CREATE AGGREGATE largest(anyelement) (sfunc = larger, stype = anyelement,
            combinefunc = larger, parallel = safe);
        CREATE AGGREGATE mean(numeric) (sfunc = numeric_avg_accum, stype = internal,
            finalfunc = numeric_avg, combinefunc = numeric_avg_combine,
            serialfunc = numeric_avg_serialize, deserialfunc = numeric_avg_deserialize,
            parallel = safe);
        CREATE AGGREGATE unsplittable(int8) (sfunc = int8pl, stype = int8);
        CREATE AGGREGATE ten_more(int) (sfunc = int4pl, stype = int, initcond = '10',
            combinefunc = int4pl);
    """

    def check(self, *aggregates, node=NODE):
        """Ungrouped, with groups of only nulls, and with no row at all."""
        for mode in ("serial", "parallel"):
            self.mode(mode)
            for rest in ("", "GROUP BY d.k", "WHERE id + coalesce(small, 0) < 0"):
                self.assert_same_as_stock(
                    f"SELECT {', '.join(aggregates)} FROM {JOIN} {rest}", node
                )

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

    def test_what_cannot_be_split_is_left_to_core(self):
        self.mode("serial")
        for aggregate in (
            "unsplittable(small)",
            "ten_more(small)",
            "count(DISTINCT small)",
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

    def test_key_fixed_by_a_condition(self):
        self.mode("serial")
        for k in (2, 99):
            self.assert_same_as_stock(
                f"SELECT n, sum(small) FROM {JOIN} WHERE n = {k * 100} GROUP BY n", NODE
            )

    def test_flushes_when_memory_is_full(self):
        query = (
            "SELECT sum(hashtext(s::text)) FROM (SELECT count(*), avg(id::int8), sum(id * 0.5), "
            "max(label), dot(id, small) FROM many LEFT JOIN dim USING (k) GROUP BY id % 9000) s"
        )
        self.mode("serial")
        for work_mem, flushes in (("64MB", False), ("256kB", True)):
            self.conn.set({"work_mem": work_mem})
            (node,) = find_nodes(self.assert_same_as_stock(query, NODE), NODE)
            self.assertEqual(node["Early Flushes"] > 0, flushes)

    def test_groups_stay_within_hash_memory(self):
        self.conn.execute(
            """
            CREATE FUNCTION memory_at(id int) RETURNS int8 STABLE LANGUAGE sql AS $$
                SELECT sum(total_bytes) FROM pg_backend_memory_contexts
                WHERE name IN ('bhj groups', 'ExprContext') $$"""
        )
        self.mode("serial", {"work_mem": "1MB", "hash_mem_multiplier": 1})
        self.conn.set({"enable_hashagg": "off"})
        for key in ("id", "id::int8 * id", "md5(id::text)"):
            query = (
                "SELECT max(used), max(s) FROM (SELECT sum(small * 0.5) AS s, "
                "max(memory_at(id)) FILTER (WHERE id % 1000 = 0) AS used "
                f"FROM many LEFT JOIN dim USING (k) GROUP BY {key}) s"
            )
            self.assertTrue(find_nodes(bhjtest.explain(self.conn, query, ""), NODE))
            self.assertLess(int(self.conn.rows(query)[0][0]), 1.25 * 2**20, key)
