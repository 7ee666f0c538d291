-- When NOT IN is planned as an anti join.  test/cases/not_in.sql compares the rows.
CREATE SCHEMA not_in;
SET search_path = not_in, public;
CREATE TABLE big AS SELECT g AS k FROM generate_series(1, 8000) g;
CREATE TABLE small AS SELECT g AS k FROM generate_series(1, 10) g;
ANALYZE big, small;
CREATE FUNCTION plan_text(query text, enable boolean) RETURNS text LANGUAGE plpgsql
SET bhj.enable = on AS $$
BEGIN
    PERFORM set_config('bhj.enable', enable::text, true);
    RETURN (SELECT string_agg(line, E'\n') FROM explain_masked(query, 'VERBOSE') line);
END $$;
CREATE FUNCTION is_stock_plan(query text) RETURNS boolean LANGUAGE sql AS
    'SELECT plan_text(query, true) = plan_text(query, false)';
\pset format unaligned
\pset tuples_only on

-- A statement too cheap to plan twice
SELECT is_stock_plan('SELECT * FROM small WHERE k NOT IN (SELECT k FROM small)');

-- Past the threshold it is left to stock while stock hashes, and taken where stock would not.
\set large 'SELECT count(*) FROM big WHERE k NOT IN (SELECT k + 5 FROM big)'
SET bhj.broadcast_threshold = 0;
SELECT is_stock_plan(:'large');
SET work_mem = '64kB';
SELECT plan_property(:'large', 'BroadcastHashJoin', 'Join Type');
:large;

-- Stock tests a cheap condition before an unhashed subquery, so the subquery guards nothing.
SELECT plan_has(:'large' || ' AND 100000 / k > 2');
RESET work_mem;
RESET bhj.broadcast_threshold;

-- All or nothing: core would run the other one as a nested loop.
SET bhj.force = on;
\set two 'SELECT * FROM big WHERE k NOT IN (SELECT k FROM small a) AND k NOT IN (SELECT -k FROM small b)'
SELECT plan_joins(:'two');
SELECT is_stock_plan('/*+ NO_BROADCAST(b) */' || :'two');

-- Planning twice warns once.
SELECT /*+ MERGE(absent) */ count(*) FROM big WHERE k NOT IN (SELECT k FROM small);

SET client_min_messages = warning;
DROP SCHEMA not_in CASCADE;
