"""CREATE EXTENSION, bhj.preload() and DROP EXTENSION, on a server that does not preload bhj."""

import bhjtest

SETTING = "session_preload_libraries"
DATABASE = 'it\'s a "test"'
QUOTED = bhjtest.identifier(DATABASE)
LOADED = "SELECT count(*) FROM pg_settings WHERE name = 'bhj.enable'"


class Preload(bhjtest.TestCase):
    server_settings = {SETTING: ""}
    setup_sql = "CREATE ROLE alice LOGIN"

    def setUp(self):
        self.database = self.server.create_database(DATABASE, "TEMPLATE template0")
        super().setUp()
        self.created = self.conn.execute("CREATE EXTENSION bhj")

    def entry(self):
        """Return the database's own value."""
        return self.conn.value(
            "SELECT (SELECT split_part(s, '=', 2)"
            " FROM pg_db_role_setting, pg_database d, unnest(setconfig) s"
            " WHERE setdatabase = d.oid AND setrole = 0 AND datname = current_database()"
            f" AND s LIKE '{SETTING}=%')"
        )

    def set_entry(self, value):
        self.conn.execute(f"ALTER DATABASE {QUOTED} SET {SETTING} = {value}")

    def loads(self, user="postgres"):
        return self.connect(user).value(LOADED) == "1"

    def configure_server(self, settings):
        self.addCleanup(self.server.restart)
        self.addCleanup(self.server.configure, dict.fromkeys(settings, ""))
        self.server.configure(settings)
        self.server.restart()
        self.conn = self.connect()

    def alter_role(self, role, value):
        self.addCleanup(self.server.psql, f"ALTER ROLE {role} RESET {SETTING}")
        self.conn.execute(f"ALTER ROLE {role} SET {SETTING} = {value}")

    def recreation_notices(self):
        return self.conn.execute("DROP EXTENSION bhj; CREATE EXTENSION bhj").notices

    def test_creation_loads_and_advises(self):
        self.assertEqual(self.conn.value(LOADED), "1")
        self.assertFalse(self.loads())
        (notice,) = self.created.notices
        self.assertEqual(notice.severity, "NOTICE")
        self.assertIn("SELECT bhj.preload()", notice.hint)

    def test_no_advice_when_not_needed(self):
        self.conn.execute("DROP EXTENSION bhj")
        undone = "BEGIN; SAVEPOINT s; CREATE EXTENSION bhj; ROLLBACK TO s; COMMIT"
        self.assertEqual(self.conn.execute(undone).notices, [])
        self.set_entry("'$libdir/bhj'")
        self.assertEqual(self.conn.execute("CREATE EXTENSION bhj").notices, [])

    def test_on_and_off(self):
        for _ in range(2):
            (notice,) = self.conn.execute("SELECT bhj.preload()").notices
            self.assertRegex(notice.detail, "standbys.*pg_dump --create")
            self.assertEqual(self.entry(), "bhj")
            self.assertTrue(self.loads("alice"))
        for _ in range(2):
            self.conn.execute("SELECT bhj.preload(false)")
            self.assertIsNone(self.entry())
            self.assertFalse(self.loads())

    def test_refusals(self):
        with self.assert_error("22004"):
            self.conn.execute("SELECT bhj.preload(NULL)")
        with self.assert_error("42501"):
            self.connect("alice").execute("SELECT bhj.preload()")
        with self.assert_error("25006"):
            self.connect().execute("BEGIN READ ONLY; SELECT bhj.preload()")

    def test_keeps_other_libraries(self):
        self.set_entry("""'plpgsql', '$libdir/a,b', 'It''s "odd"'""")
        before = self.entry()
        self.conn.execute("SELECT bhj.preload()")
        self.assertEqual(self.entry(), f"{before}, bhj")
        self.conn.execute("SELECT bhj.preload(false)")
        self.assertEqual(self.entry(), before)

    def test_spellings(self):
        for spelling in ("$libdir/bhj", "bhj.so", "/some/where/bhj.so"):
            self.set_entry(f"'{spelling}', 'notbhj', 'bhj/other'")
            before = self.entry()
            self.conn.execute("SELECT bhj.preload()")
            self.assertEqual(self.entry(), before)
            self.conn.execute("SELECT bhj.preload(false)")
            self.assertEqual(self.entry(), 'notbhj, "bhj/other"')

    def test_inherits_from_the_server(self):
        self.configure_server({SETTING: " plpgsql,auto_explain "})
        for overridden in (False, True):
            if overridden:
                self.alter_role("postgres", "plpgsql")
            self.connect().execute("SELECT bhj.preload()")
            self.assertEqual(self.entry(), "plpgsql, auto_explain, bhj")
            self.connect().execute("SELECT bhj.preload(false)")
            self.assertIsNone(self.entry())

    def test_inherits_from_all_roles(self):
        self.alter_role("ALL", "plpgsql")
        self.conn.execute("SELECT bhj.preload()")
        self.assertEqual(self.entry(), "plpgsql, bhj")

    def test_loaded_by_the_server(self):
        for setting in (SETTING, "shared_preload_libraries"):
            self.configure_server({setting: "bhj"})
            self.assertEqual(self.recreation_notices(), [])
            (warning,) = self.conn.execute("SELECT bhj.preload(false)").notices
            self.assertIn("will still load", warning.message)
            self.assertIn(setting, warning.detail)

    def test_overriding_role(self):
        self.alter_role("alice", "plpgsql")
        _, warning = self.conn.execute("SELECT bhj.preload()").notices
        self.assertEqual(warning.severity, "WARNING")
        self.assertIn('"alice" will not load', warning.message)
        self.assertFalse(self.loads("alice"))

        self.conn.execute(f"ALTER ROLE alice IN DATABASE {QUOTED} SET {SETTING} = bhj")
        self.assertEqual(len(self.conn.execute("SELECT bhj.preload()").notices), 1)
        _, warning = self.conn.execute("SELECT bhj.preload(false)").notices
        self.assertIn('"alice" will still load', warning.message)

    def test_transactional(self):
        self.conn.execute("BEGIN; SELECT bhj.preload(); ROLLBACK")
        self.assertIsNone(self.entry())
        self.conn.execute("SELECT bhj.preload()")
        self.conn.execute("BEGIN; DROP EXTENSION bhj; ROLLBACK")
        self.assertEqual(self.entry(), "bhj")

    def test_every_drop_removes_the_entry(self):
        self.conn.execute("DROP SCHEMA bhj CASCADE")
        for user, statement in (
            ("postgres", "DROP EXTENSION bhj"),
            ("postgres", "SET session_replication_role = replica; DROP EXTENSION bhj"),
            ("alice", "DROP SCHEMA bhj CASCADE"),
            ("alice", "DROP OWNED BY alice CASCADE"),
            ("postgres", "DROP EXTENSION plpgsql CASCADE"),
        ):
            self.set_entry("auto_explain")
            unloaded = self.connect(user)
            self.conn.execute("CREATE SCHEMA IF NOT EXISTS bhj AUTHORIZATION alice")
            self.conn.execute("CREATE EXTENSION bhj; SELECT bhj.preload()")
            self.assertEqual(unloaded.value(LOADED), "0")
            unloaded.execute(statement)
            self.assertEqual(self.entry(), "auto_explain", statement)

    def test_other_drops_keep_the_entry(self):
        self.conn.execute("SELECT bhj.preload(); CREATE SCHEMA s; DROP SCHEMA s")
        self.assertEqual(self.entry(), "bhj")

    def test_dump_and_restore(self):
        self.conn.execute("SELECT bhj.preload()")
        dump = self.server.client("pg_dump", "--create", database=DATABASE)
        self.server.drop_database(DATABASE)
        self.server.psql(dump)
        self.conn = self.connect()
        self.assertEqual(self.entry(), "bhj")
        self.conn.execute("DROP EXTENSION bhj")
        self.assertIsNone(self.entry())
