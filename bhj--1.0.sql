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

-- These types convert to text implicitly, and so would not reach the polymorphic function.
CREATE FUNCTION bhj.value(name text, key "any", column_name text, otherwise varchar)
RETURNS varchar AS 'MODULE_PATHNAME', 'bhj_value' LANGUAGE C STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bhj.value(text, "any", text, varchar) IS
    'look a key up in a broadcast variable, for a varchar result';

CREATE FUNCTION bhj.value(name text, key "any", column_name text, otherwise bpchar)
RETURNS bpchar AS 'MODULE_PATHNAME', 'bhj_value' LANGUAGE C STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bhj.value(text, "any", text, bpchar) IS
    'look a key up in a broadcast variable, for a char(n) result';

CREATE FUNCTION bhj.value(name text, key "any", column_name text, otherwise "char")
RETURNS "char" AS 'MODULE_PATHNAME', 'bhj_value' LANGUAGE C STABLE PARALLEL SAFE COST 5;
COMMENT ON FUNCTION bhj.value(text, "any", text, "char") IS
    'look a key up in a broadcast variable, for a "char" result';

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

-- Broadcast variables in a Citus cluster.  These have no search_path of their own where they pass
-- on the caller's names, and they run as the caller.

CREATE FUNCTION bhj.run_on_other_nodes(command text, action text) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    node record;
    answer record;
    results text[] := '{}';
    failed text[] := '{}';
    reasons text[] := '{}';
BEGIN
    IF to_regclass('pg_catalog.pg_dist_node') IS NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'extension "citus" is not installed in this database',
            HINT = 'On a single server, use bhj.broadcast and bhj.destroy.';
    END IF;

    -- One node at a time, since the command may be large.
    FOR node IN
        SELECT nodename, nodeport FROM pg_dist_node
        WHERE isactive AND noderole = 'primary'
          AND groupid <> (SELECT groupid FROM pg_dist_local_group)
        ORDER BY nodeid
    LOOP
        SELECT * INTO answer
        FROM master_run_on_worker(ARRAY[node.nodename], ARRAY[node.nodeport], ARRAY[command], false);
        IF answer.success THEN
            results := results || answer.result;
        ELSE
            failed := failed || format('%s:%s', node.nodename, node.nodeport);
            reasons := reasons || format('%s:%s: %s', node.nodename, node.nodeport, answer.result);
        END IF;
    END LOOP;

    IF failed <> '{}' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('could not %s on %s', action, array_to_string(failed, ', ')),
            DETAIL = array_to_string(reasons, E'\n'),
            HINT = 'Other nodes might have been changed.  Remove the cause and repeat the call.';
    END IF;
    RETURN results;
END
$$;
COMMENT ON FUNCTION bhj.run_on_other_nodes(text, text) IS
    'run a command on the other nodes of a Citus cluster, and name those on which it fails';

-- The settings make every value's text read back as the same value, as pg_dump's do.
CREATE FUNCTION bhj.copy_command(variable regclass, keys text[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET datestyle = 'ISO'
SET intervalstyle = 'postgres' SET extra_float_digits = 3 SET row_security = off AS $$
DECLARE
    arrays text;
    casts text;
    names text;
    literals text;
BEGIN
    SELECT string_agg(format('format(''%%L::text[]'', '
                             'array_agg(CASE num_nulls(%1$I) WHEN 0 THEN concat(%1$I) END))',
                             attname), ', ' ORDER BY attnum),
           string_agg(format('%1$I::%2$s%3$s AS %1$I', attname, format_type(atttypid, atttypmod),
                             ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', '
                      ORDER BY attnum),
           string_agg(quote_ident(attname), ', ' ORDER BY attnum)
    INTO arrays, casts, names
    FROM pg_attribute WHERE attrelid = variable AND attnum > 0 AND NOT attisdropped;

    EXECUTE format('SELECT array_to_string(ARRAY[%s], ''), unnest('') FROM ONLY %s', arrays, variable)
    INTO literals;
    RETURN format('SELECT bhj.broadcast(%L, %L, %L, replace => true)', variable,
                  format('SELECT %s FROM ROWS FROM (unnest(%s)) t (%s)', casts, literals, names),
                  keys);
END
$$;
COMMENT ON FUNCTION bhj.copy_command(regclass, text[]) IS
    'the statement that makes a copy of a broadcast variable on another server';

CREATE FUNCTION bhj.broadcast_cluster(name text, query text, keys text[],
                                      replace boolean DEFAULT false)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    rows bigint := bhj.broadcast(name, query, keys, replace);
BEGIN
    -- The query has run once, here.  Always replacing lets a second call repair a failed one.
    PERFORM bhj.run_on_other_nodes(bhj.copy_command(name::pg_catalog.regclass, keys),
                                   pg_catalog.format('broadcast variable "%s"', name));
    RETURN rows;
END
$$;
COMMENT ON FUNCTION bhj.broadcast_cluster(text, text, text[], boolean) IS
    'make a broadcast variable with the same rows on every node of a Citus cluster';

CREATE FUNCTION bhj.destroy_cluster(name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    here pg_catalog.regclass := pg_catalog.to_regclass(name);
    parts text[] := pg_catalog.parse_ident(name);
    qualified text;
    removed text[];
BEGIN
    -- A failed bhj.broadcast_cluster leaves copies on other nodes and none here.
    IF here IS NOT NULL OR name IS NULL THEN
        qualified := (pg_catalog.pg_identify_object('pg_catalog.pg_class'::pg_catalog.regclass,
                                                    here, 0)).identity;
        PERFORM bhj.destroy(name);
    ELSE
        qualified := pg_catalog.format(
            '%I.%I', coalesce(parts[pg_catalog.cardinality(parts) - 1], current_schema),
            parts[pg_catalog.cardinality(parts)]);
    END IF;

    removed := bhj.run_on_other_nodes(
        pg_catalog.format('SELECT count(*) FROM (SELECT bhj.destroy(%1$L) '
                          'WHERE to_regclass(%1$L) IS NOT NULL) d', qualified),
        pg_catalog.format('destroy variable "%s"', name));
    IF here IS NULL AND '1' <> ALL (removed) THEN
        RAISE undefined_table USING
            MESSAGE = pg_catalog.format('broadcast variable "%s" does not exist on any node', name);
    END IF;
END
$$;
COMMENT ON FUNCTION bhj.destroy_cluster(text) IS
    'remove a broadcast variable from every node of a Citus cluster';
