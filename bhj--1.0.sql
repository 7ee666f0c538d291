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
