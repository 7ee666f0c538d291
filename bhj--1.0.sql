\echo Use "CREATE EXTENSION bhj" to load this file. \quit

LOAD 'MODULE_PATHNAME';

GRANT USAGE ON SCHEMA bhj TO PUBLIC;

-- Statistics

CREATE FUNCTION bhj.database_stats(database oid,
    OUT broadcasts bigint, OUT bytes bigint, OUT fallbacks bigint, OUT timeouts bigint)
AS 'MODULE_PATHNAME', 'bhj_database_stats' LANGUAGE C STRICT VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION bhj.database_stats(oid) IS 'one database''s row of bhj.stats';

CREATE VIEW bhj.stats AS
    SELECT d.datname, s.broadcasts, s.bytes, s.fallbacks, s.timeouts
    FROM pg_catalog.pg_database d, LATERAL bhj.database_stats(d.oid) s;
COMMENT ON VIEW bhj.stats IS 'broadcasts in each database since the last reset or server start';
GRANT SELECT ON bhj.stats TO PUBLIC;

CREATE FUNCTION bhj.stats_reset() RETURNS void
AS 'MODULE_PATHNAME', 'bhj_stats_reset' LANGUAGE C VOLATILE PARALLEL SAFE;
COMMENT ON FUNCTION bhj.stats_reset() IS 'set the counts of all databases in bhj.stats to zero';
REVOKE ALL ON FUNCTION bhj.stats_reset() FROM PUBLIC;

-- Advice

CREATE FUNCTION bhj.advise(query text,
    OUT relation text, OUT disk_bytes bigint, OUT estimated_bytes bigint, OUT basis text,
    OUT broadcast boolean, OUT reason text, OUT advice text) RETURNS SETOF record
AS 'MODULE_PATHNAME', 'bhj_advise' LANGUAGE C STRICT VOLATILE ROWS 10;
COMMENT ON FUNCTION bhj.advise(text) IS
    'plan a query, and say of each side of its joins whether it is broadcast, why, and what to do';

-- Preloading

CREATE FUNCTION bhj.preload(enable boolean DEFAULT true) RETURNS void
AS 'MODULE_PATHNAME', 'bhj_preload' LANGUAGE C VOLATILE;
COMMENT ON FUNCTION bhj.preload(boolean) IS
    'add bhj to, or remove it from, this database''s session_preload_libraries';
REVOKE ALL ON FUNCTION bhj.preload(boolean) FROM PUBLIC;

-- The library removes that entry when the extension is dropped, so it must be loaded by then.
-- This is not in C because dropping must still work once the library has been uninstalled.
CREATE FUNCTION bhj.load_before_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    LOAD 'MODULE_PATHNAME';
EXCEPTION WHEN undefined_file THEN
    NULL;
END
$$;
COMMENT ON FUNCTION bhj.load_before_drop() IS 'load the bhj library, if it is there';
REVOKE ALL ON FUNCTION bhj.load_before_drop() FROM PUBLIC;

CREATE EVENT TRIGGER bhj_load_before_drop ON ddl_command_start
    WHEN TAG IN ('DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED')
    EXECUTE FUNCTION bhj.load_before_drop();
ALTER EVENT TRIGGER bhj_load_before_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER bhj_load_before_drop IS
    'lets bhj remove itself from session_preload_libraries when it is dropped';
