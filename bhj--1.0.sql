\echo Use "CREATE EXTENSION bhj" to load this file. \quit

LOAD 'MODULE_PATHNAME';

COMMENT ON SCHEMA bhj IS 'functions and views of the extension bhj';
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

-- Broadcast variables

CREATE FUNCTION bhj.read_only() RETURNS trigger
AS 'MODULE_PATHNAME', 'bhj_read_only' LANGUAGE C;
COMMENT ON FUNCTION bhj.read_only() IS 'refuse a write to a broadcast variable';

CREATE FUNCTION bhj.broadcast(name text, query text, keys text[], replace boolean DEFAULT false)
RETURNS bigint AS 'MODULE_PATHNAME', 'bhj_broadcast' LANGUAGE C VOLATILE;
COMMENT ON FUNCTION bhj.broadcast(text, text, text[], boolean) IS
    'make a broadcast variable of a query''s rows, and return their number';

CREATE FUNCTION bhj.value(name text, key "any", column_name text, otherwise anyelement)
RETURNS anyelement AS 'MODULE_PATHNAME', 'bhj_value' LANGUAGE C STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bhj.value(text, "any", text, anyelement) IS
    'look a key up in a broadcast variable';

CREATE FUNCTION bhj.value(name text, key "any", column_name text, otherwise text)
RETURNS text AS 'MODULE_PATHNAME', 'bhj_value' LANGUAGE C STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bhj.value(text, "any", text, text) IS
    'look a key up in a broadcast variable, for a text result';

CREATE FUNCTION bhj.unpersist(name text) RETURNS void
AS 'MODULE_PATHNAME', 'bhj_unpersist' LANGUAGE C VOLATILE;
COMMENT ON FUNCTION bhj.unpersist(text) IS
    'free the memory and blocks of a broadcast variable until its next use';

CREATE FUNCTION bhj.destroy(name text) RETURNS void
AS 'MODULE_PATHNAME', 'bhj_destroy' LANGUAGE C VOLATILE;
COMMENT ON FUNCTION bhj.destroy(text) IS 'remove a broadcast variable';

CREATE FUNCTION bhj.cached_variables(OUT relation oid, OUT memory_bytes bigint,
    OUT block_bytes bigint, OUT busy boolean, OUT uses bigint)
RETURNS SETOF record AS 'MODULE_PATHNAME', 'bhj_cached_variables' LANGUAGE C VOLATILE ROWS 10;
COMMENT ON FUNCTION bhj.cached_variables() IS
    'the versions of this database''s variables that the server-wide cache knows';

CREATE VIEW bhj.variables AS
    SELECT c.oid::regclass::text AS name,
           pg_get_userbyid(c.relowner) AS owner,
           ARRAY(SELECT a.attname::text
                 FROM unnest(t.tgattr::int2[]) WITH ORDINALITY k (attnum, place)
                 JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.attnum
                 ORDER BY k.place) AS keys,
           substring(encode(t.tgargs, 'escape'), '^[0-9]{1,18}')::bigint AS rows,
           coalesce(e.memory_bytes, 0) AS memory_bytes,
           coalesce(e.block_bytes, 0) AS block_bytes,
           CASE WHEN e.memory_bytes > 0 THEN 'memory'
                WHEN e.busy THEN 'loading'
                WHEN e.block_bytes > 0 THEN 'blocks'
                ELSE 'unloaded' END AS state,
           coalesce(e.uses, 0) AS uses
    FROM pg_trigger t
    JOIN pg_class c ON c.oid = t.tgrelid AND c.relkind = 'r'
    LEFT JOIN (SELECT relation, sum(memory_bytes)::bigint AS memory_bytes,
                      sum(block_bytes)::bigint AS block_bytes, bool_or(busy) AS busy,
                      sum(uses)::bigint AS uses
               FROM bhj.cached_variables() GROUP BY relation) e ON e.relation = c.oid
    WHERE t.tgfoid = 'bhj.read_only()'::regprocedure AND cardinality(t.tgattr::int2[]) > 0;
COMMENT ON VIEW bhj.variables IS 'this database''s broadcast variables';
GRANT SELECT ON bhj.variables TO PUBLIC;
