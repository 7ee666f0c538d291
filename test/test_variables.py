"""The server-wide cache of broadcast variables: sharing, eviction, restarts and standbys."""

import shutil
import time
from pathlib import Path

import bhjtest

# About 500 kB when built; the tests' cache has room for two.
BROADCAST = """SELECT bhj.broadcast($1,
    format('SELECT i AS k, i * %s::bigint * 1000000 AS v FROM generate_series(1, %s) i',
           $2::int, $3::int),
    '{k}', true)"""
ROWS = 50000
FACTS = "CREATE TABLE f AS SELECT i * 7 AS k FROM generate_series(1, 20000) i; ANALYZE f;"


def join(name):
    return f"SELECT count(v), sum(v) FROM f LEFT JOIN {name} USING (k)"


class Base(bhjtest.TestCase):
    setup_sql = FACTS
    server_settings = {"bhj.variable_cache_size": "1200kB", "autovacuum": "off"}

    def setUp(self):
        super().setUp()
        self.conn.execute("SELECT bhj.destroy(name) FROM bhj.variables")
        self.conn.execute("SELECT bhj.stats_reset()")

    def broadcast(self, name, factor=1, rows=ROWS):
        self.conn.execute(BROADCAST, name, factor, rows)

    def assert_reads(self, name, factor=1, conn=None):
        query = f"SELECT bhj.value('{name}', 4321, 'v', 0::bigint)"
        self.assertEqual((conn or self.conn).value(query), str(4321 * factor * 1000000))

    def assert_joins(self, name, strategy="variable"):
        (exchange,) = bhjtest.find_nodes(self.assert_same_as_stock(join(name)), "BroadcastExchange")
        self.assertEqual(exchange["Strategy"], strategy)

    def states(self):
        return dict(self.conn.rows("SELECT name, state FROM bhj.variables"))

    def builds(self):
        return int(self.conn.value("SELECT sum(broadcasts) FROM bhj.stats"))

    def block_files(self):
        return list(self.server.data.glob("base/pgsql_tmp/*/bhj_variable*"))

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)


class Cache(Base):
    def segments(self, conn):
        try:
            maps = Path(f"/proc/{conn.pid}/maps").read_text()
        except OSError:
            self.skipTest("cannot see a backend's mappings")
        return {line.split()[5] for line in maps.splitlines() if "/PostgreSQL." in line}

    def resize(self, size):
        self.server.configure({"bhj.variable_cache_size": size})
        self.conn.execute("SELECT pg_reload_conf()")
        self.wait_until(lambda: self.conn.value("SHOW bhj.variable_cache_size") == size)

    def test_fifty_connections_cause_one_build(self):
        self.broadcast("a")
        self.conn.execute("SELECT bhj.unpersist('a'), bhj.stats_reset()")
        conns = [self.connect() for _ in range(50)]
        self.conn.execute("BEGIN; LOCK a")
        for conn in conns:
            conn.send("SELECT bhj.value('a', 2, 'v', 0::bigint)")
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        self.wait_until(lambda: self.conn.value(waiting) == "50")
        self.conn.execute("COMMIT")
        self.assertEqual({conn.wait().rows[0] for conn in conns}, {("2000000",)})
        self.assertEqual(self.builds(), 1)
        self.assertEqual(self.conn.value("SELECT uses FROM bhj.variables"), "50")
        self.assertEqual(len({frozenset(self.segments(conn)) for conn in conns}), 1)

    def test_idle_connections_give_the_memory_back(self):
        idle = self.connect()
        for call in ("unpersist", "destroy"):
            self.broadcast("a")
            idle.execute("TABLE bhj.variables")
            before = self.segments(idle)
            self.assert_reads("a", conn=idle)
            (segment,) = self.segments(idle) - before
            self.conn.execute(f"SELECT bhj.{call}('a')")
            self.wait_until(lambda: not Path(segment).exists())

    def test_a_reader_outlasts_unpersist_and_eviction(self):
        self.broadcast("a")
        reader = self.connect()
        query = "SELECT v, bhj.value('a', k, 'v', 0::bigint) FROM f JOIN a USING (k)"
        reader.execute(f"BEGIN; SET LOCAL bhj.force = on; DECLARE c CURSOR FOR {query}")
        rows = reader.rows("FETCH 1 FROM c")
        self.conn.execute("SELECT bhj.unpersist('a')")
        for name in "abcd":
            self.broadcast(name, 2)
        rows += reader.rows("FETCH ALL FROM c")
        self.assertCountEqual(rows, [(str(k * 1000000),) * 2 for k in range(7, ROWS + 1, 7)])

    def test_the_least_recently_used_goes_to_blocks_and_comes_back(self):
        self.broadcast("a", 1)
        self.broadcast("b", 2)
        self.assert_reads("a")
        self.broadcast("c", 3)
        self.assertEqual(self.states(), {"a": "memory", "b": "blocks", "c": "memory"})
        (file,) = self.block_files()
        sizes = self.conn.value("SELECT sum(block_bytes) FROM bhj.variables")
        self.assertEqual(file.stat().st_size, int(sizes))

        self.assert_joins("b")
        self.assertEqual(self.states(), {"a": "blocks", "b": "memory", "c": "memory"})
        self.assertEqual(self.builds(), 3)
        self.conn.execute("SELECT bhj.unpersist('a'), bhj.destroy('b')")
        self.assertEqual(self.block_files(), [])

    def test_damaged_blocks_mean_a_rebuild(self):
        damages = {
            "flipped": lambda f, data: f.write_bytes(
                data[:999] + bytes([data[999] ^ 1]) + data[1000:]
            ),
            "cut": lambda f, data: f.write_bytes(data[:-1]),
            "emptied": lambda f, data: f.write_bytes(b""),
            "removed": lambda f, data: f.unlink(),
        }
        for name, damage in damages.items():
            with self.subTest(name):
                for variable in "abc":
                    self.broadcast(variable)
                (file,) = self.block_files()
                damage(file, file.read_bytes())
                builds = self.builds()
                self.assert_joins("a")
                self.assertEqual(self.builds(), builds + 1)
                self.conn.execute("SELECT bhj.destroy(name) FROM bhj.variables")

    def test_blocks_that_cannot_be_written_fail_no_query(self):
        self.broadcast("a")
        self.broadcast("b")
        self.conn.execute("SELECT bhj.unpersist('b')")
        self.broadcast("c")
        self.conn.set({"temp_file_limit": "8kB"})
        self.assert_reads("b")
        self.assertEqual(self.states(), {"a": "unloaded", "b": "memory", "c": "memory"})
        self.assertEqual(self.block_files(), [])

    def test_one_too_large_for_the_cache_is_built_once(self):
        self.broadcast("a")
        self.broadcast("large", rows=4 * ROWS)
        self.assert_reads("large", conn=self.connect())
        for mode in ("serial", "parallel"):
            with self.conn.settings(bhjtest.MODES[mode]):
                self.assert_joins("large")
        self.assertEqual(self.states(), {"a": "memory", "large": "blocks"})
        self.assertEqual(self.builds(), 2)

    def test_shared_memory_that_is_refused(self):
        self.broadcast("a")
        self.conn.execute("SELECT bhj.unpersist('a')")
        limited = self.connect()
        if not shutil.which("prlimit"):
            self.skipTest("prlimit is not installed")
        # The backend lowers its own limit, which fails a segment as a full /dev/shm does.
        limited.execute(f"COPY (SELECT WHERE false) TO PROGRAM 'prlimit -p {limited.pid} -f400000'")
        self.assert_reads("a", conn=limited)
        self.assertNotEqual(self.states(), {"a": "memory"})
        self.assert_reads("a")
        self.assertEqual(self.states(), {"a": "memory"})

    def test_readers_agree_with_scans_while_variables_change(self):
        for name in "abc":
            self.broadcast(name)
        read = """DO $$ BEGIN FOR i IN 1..40 LOOP
            ASSERT (SELECT bool_and(v = bhj.value('{0}', k, 'v', 0::bigint)
                                    AND v = k * (SELECT v FROM {0} WHERE k = 1))
                    FROM f JOIN {0} USING (k));
            COMMIT; END LOOP; END $$"""
        readers = [self.connect() for _ in range(6)]
        for reader, name in zip(readers, "abcabc"):
            reader.send(read.format(name))
        for factor in range(2, 8):
            self.broadcast("abc"[factor % 3], factor)
            self.conn.execute("SELECT bhj.unpersist($1)", "abc"[factor % 2])
        self.assertEqual([reader.wait().status for reader in readers], ["DO"] * 6)
        memory = self.conn.value("SELECT sum(memory_bytes) FROM bhj.variables")
        self.assertLessEqual(int(memory), 1200 * 1024)

    def test_one_over_a_lowered_cap_is_joined_in_partitions(self):
        self.broadcast("a")
        self.conn.execute("SELECT bhj.unpersist('a')")
        self.conn.set({"bhj.max_broadcast_size": "128kB", **bhjtest.MODES["parallel"]})
        self.assert_joins("a", "partitioned")
        with self.assert_error("54000", "bhj.max_broadcast_size"):
            self.assert_reads("a")

    def test_a_lowered_cache_size_takes_effect(self):
        self.broadcast("a")
        self.broadcast("b")
        self.addCleanup(self.resize, "1200kB")
        self.resize("0")
        self.assert_reads("a")
        self.assertEqual(self.states(), {"a": "blocks", "b": "blocks"})

    def test_a_failed_build_leaves_the_variable_to_the_next(self):
        self.conn.execute(
            """
            CREATE TYPE gated AS ENUM ('x');
            CREATE FUNCTION gated_hash(gated) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
                IF current_setting('application_name') = 'stuck' THEN PERFORM pg_sleep(600); END IF;
                RETURN 1; END $$;
            CREATE FUNCTION gated_eq(gated, gated) RETURNS bool LANGUAGE sql STRICT RETURN true;
            CREATE OPERATOR === (FUNCTION = gated_eq, LEFTARG = gated, RIGHTARG = gated, HASHES);
            CREATE OPERATOR CLASS gated_btree DEFAULT FOR TYPE gated USING btree AS OPERATOR 3 ===;
            CREATE OPERATOR CLASS gated_hash DEFAULT FOR TYPE gated USING hash
                AS OPERATOR 1 ===, FUNCTION 1 gated_hash(gated);
            SELECT bhj.broadcast('g', $$SELECT 'x'::gated AS k, 7 AS v$$, '{k}')"""
        )
        query = "SELECT bhj.value('g', 'x', 'v', 0)"
        event = "SELECT wait_event FROM pg_stat_activity WHERE pid = $1"
        for function in ("pg_cancel_backend", "pg_terminate_backend"):
            self.conn.execute("SELECT bhj.unpersist('g')")
            builder, waiter = self.connect(settings={"application_name": "stuck"}), self.connect()
            builder.send(query)
            self.wait_until(lambda: self.conn.value(event, builder.pid) == "PgSleep")
            self.assertEqual(self.states(), {"g": "loading"})
            waiter.send(query)
            self.wait_until(
                lambda: self.conn.value(event, waiter.pid) in ("BhjVariable", "Extension")
            )
            self.conn.execute(f"SELECT {function}($1)", builder.pid)
            self.assertEqual(waiter.wait().rows, [("7",)])

    def test_a_dropped_database_frees_its_variables(self):
        self.server.create_database("other")
        with self.server.connect("other") as conn:
            conn.execute(BROADCAST, "large", 1, 4 * ROWS)
        self.assertEqual(len(self.block_files()), 1)
        self.server.drop_database("other")
        self.assertEqual(self.block_files(), [])


class Changes(Base):
    def test_replacing_changes_a_column_type(self):
        self.broadcast("a", rows=5)
        self.conn.execute("SELECT bhj.broadcast('a', $$SELECT 7 AS k, 'x' AS v$$, '{k}', true)")
        self.assertEqual(self.conn.value("SELECT bhj.value('a', 7, 'v', '')"), "x")

    def test_key_of_a_row_type_that_lost_a_column(self):
        self.conn.execute(
            """BEGIN; SELECT bhj.broadcast('a', 'SELECT 1 AS j, 2 AS k, 3 AS v', '{j,k}');
            CREATE TABLE keys (j int, gone int, k int); ALTER TABLE keys DROP gone;
            INSERT INTO keys VALUES (1, 2), (2, 1)"""
        )
        rows = self.conn.rows("SELECT bhj.value('a', keys, 'v', 0) FROM keys")
        self.assertEqual(rows, [("3",), ("0",)])

    def test_fields_of_a_key_change_after_the_build(self):
        for key in ["r", "ARRAY[r]", "ROW(r)::wrapper", "r::checked", "multi(span(r, NULL))"]:
            with self.subTest(key=key), self.connect() as conn:
                conn.execute(
                    f"""BEGIN;
                    CREATE TYPE point2 AS (x int, y int);
                    CREATE TYPE wrapper AS (r point2);
                    CREATE DOMAIN checked AS point2;
                    CREATE TYPE span AS RANGE (subtype = point2, multirange_type_name = multi);
                    CREATE TABLE g AS SELECT {key} AS k
                    FROM generate_series(1, 50) i, LATERAL (SELECT ROW(i, i)::point2 AS r) s;
                    SELECT bhj.broadcast('a', 'SELECT k, 1 AS v FROM g', '{{k}}')"""
                )
                for change in ["ADD ATTRIBUTE z int", "DROP ATTRIBUTE y"]:
                    conn.execute(f"ALTER TYPE point2 {change}")
                    self.assertEqual(
                        conn.value("SELECT sum(bhj.value('a', k, 'v', 0)) FROM g"), "50"
                    )

    def test_guards_enabled_under_a_snapshot_that_misses_a_write(self):
        self.broadcast("a", rows=10)
        self.conn.execute("ALTER TABLE a DISABLE TRIGGER USER")
        self.conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        self.connect().execute("INSERT INTO a VALUES (4321, 4321000000)")
        self.conn.execute(
            """ALTER TABLE a ENABLE ALWAYS TRIGGER bhj_read_only,
                             ENABLE ALWAYS TRIGGER bhj_read_only_rows"""
        )
        self.assert_reads("a", 0)
        self.conn.execute("COMMIT")
        self.assert_reads("a")

    def test_value_in_a_domain_check_that_has_no_snapshot(self):
        self.broadcast("a", rows=10)
        self.conn.execute(
            """CREATE DOMAIN known AS int
            CHECK (bhj.value('a', coalesce(VALUE, 1), 'v', 0::bigint) > 0)"""
        )
        self.conn.execute("DO $$ BEGIN COMMIT; DECLARE x known; BEGIN END; END $$")
        with self.assert_error("23514"):
            self.conn.execute(
                """DO $$ DECLARE x known; BEGIN
                    FOR x IN SELECT generate_series(1, 11) LOOP COMMIT; END LOOP;
                END $$"""
            )

    def test_a_revoke_reaches_a_function_under_an_old_snapshot(self):
        self.broadcast("a", rows=10)
        self.conn.execute(
            """CREATE ROLE revoked;
            GRANT SELECT ON a TO revoked;
            CREATE FUNCTION look_up() RETURNS bigint LANGUAGE plpgsql
            AS $$ BEGIN RETURN bhj.value('a', 1, 'v', 0::bigint); END $$"""
        )
        reader = self.connect()
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET ROLE revoked; SELECT look_up()")
        self.conn.execute("REVOKE SELECT ON a FROM revoked")

        # Core notices the change when it takes a new lock.
        reader.execute("TABLE pg_am")
        with self.assert_error("42501"):
            reader.execute("SELECT look_up()")

    def test_timeout_names_the_variable(self):
        self.broadcast("a", rows=5)
        self.conn.execute(
            """BEGIN; ALTER TABLE a ENABLE ROW LEVEL SECURITY;
            CREATE POLICY slow ON a USING (pg_sleep(60) IS NULL);
            SET LOCAL ROLE pg_read_all_data; SET LOCAL bhj.broadcast_timeout = 50"""
        )
        with self.assert_error("57014", r'(?s)bhj.broadcast_timeout.*"a"'):
            self.conn.execute("SELECT bhj.value('a', 1, 'v', 0::bigint)")

    def test_guard_is_only_a_trigger(self):
        (guard,) = self.conn.rows(
            "SELECT oid::regproc FROM pg_proc WHERE pronamespace = 'bhj'::regnamespace"
            " AND prorettype = 'trigger'::regtype"
        )[0]
        with self.assert_error("39P01"):
            self.conn.execute(f"SELECT {guard}()")


class Durability(Base):
    def test_restart_and_crash(self):
        for mode in ("fast", "immediate"):
            for factor, name in enumerate("abc", 1):
                self.broadcast(name, factor)
            self.conn.execute("BEGIN")
            self.broadcast("a", 9)
            self.server.restart(mode)
            self.conn = self.connect()
            self.assertEqual(set(self.states().values()), {"unloaded"})
            self.assertEqual(self.block_files(), [])
            self.assert_reads("a", 1)
            self.assert_joins("c")

    def test_dump_and_restore(self):
        self.broadcast("a", 2)
        self.conn.execute("ALTER TABLE a RENAME k TO renamed")
        dump = self.server.client("pg_dump", database=self.database)
        self.server.psql(dump, self.server.create_database("restored", "TEMPLATE template0"))
        with self.server.connect("restored") as self.conn:
            self.assert_reads("a", 2)
            listed = self.conn.rows("SELECT name, keys, rows, state FROM bhj.variables")
            self.assertEqual(listed, [("a", "{renamed}", str(ROWS), "memory")])
            with self.assert_error("42809", "cannot change broadcast variable"):
                self.conn.execute("DELETE FROM a")

    def test_a_publication_does_not_prevent_replacing(self):
        self.conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        self.addCleanup(self.conn.execute, "DROP PUBLICATION everything")
        self.broadcast("a", 1)
        self.broadcast("a", 2)
        self.assert_reads("a", 2)

    def test_without_preloading(self):
        self.broadcast("a")
        self.conn.execute(f"ALTER DATABASE {self.database} SET session_preload_libraries = plpgsql")
        self.addCleanup(self.conn.execute, f"ALTER DATABASE {self.database} RESET ALL")
        self.assert_reads("a", conn=self.connect())
        self.assertEqual(self.builds(), 1)

    def test_standby(self):
        self.broadcast("a", 1)
        standby = self.server.standby()
        self.addCleanup(standby.destroy)
        old, new = standby.connect(self.database), standby.connect(self.database)
        self.addCleanup(old.close)
        self.addCleanup(new.close)

        def replay():
            position = self.conn.value("SELECT pg_current_wal_lsn()")
            caught_up = "SELECT pg_last_wal_replay_lsn() >= $1"
            self.wait_until(lambda: new.value(caught_up, position) == "t")

        old.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        self.assert_reads("a", 1, old)
        self.conn.execute("BEGIN")
        self.broadcast("a", 2)
        self.connect().execute("SELECT pg_switch_wal()")
        replay()
        self.assert_reads("a", 1, new)
        self.conn.execute("COMMIT")
        replay()
        self.assert_reads("a", 2, new)
        self.assert_reads("a", 1, old)
        old.execute("COMMIT")

        with new.settings(bhjtest.MODES["parallel"]):
            plan = bhjtest.same_as_stock(new, join("a"))
        self.assertEqual(bhjtest.find_nodes(plan, "BroadcastExchange")[0]["Strategy"], "variable")
        new.execute("SELECT bhj.unpersist('a')")
        self.assert_reads("a", 2, new)
        with self.assert_error("25006"):
            new.execute("SELECT bhj.destroy('a')")

        self.conn.execute("SELECT bhj.destroy('a')")
        replay()
        with self.assert_error("42P01"):
            self.assert_reads("a", 2, new)
        self.assertEqual(new.rows("SELECT * FROM bhj.cached_variables()"), [])
        self.assertEqual(standby.faults(), [])
