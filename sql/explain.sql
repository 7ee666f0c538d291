-- The text of EXPLAIN.
CREATE SCHEMA explain;
SET search_path = explain, public;
CREATE TABLE dim AS SELECT g AS k, 'v' || g % 5 AS label FROM generate_series(0, 99) g;
CREATE TABLE fact AS SELECT g AS id, g % 200 AS k FROM generate_series(1, 20000) g;
ANALYZE dim, fact;
\pset format unaligned
\pset tuples_only on

CALL force_bhj('serial');
EXPLAIN (VERBOSE, COSTS OFF)
SELECT count(*), sum(id) FILTER (WHERE label > 'v1') FROM fact f JOIN dim d ON d.k = f.k AND f.id > d.k * 10
WHERE f.id > 5 AND d.k < 90;
SELECT explain_masked($$
    SELECT id FROM fact f LEFT JOIN dim d ON d.k = f.k + 1 AND f.id > d.k * 10
    WHERE coalesce(label, '') <> 'v1'$$, 'ANALYZE, SUMMARY OFF');

ALTER TABLE dim SET (parallel_workers = 0);
CALL force_bhj('parallel');
EXPLAIN (COSTS OFF)
SELECT count(*) FROM fact f WHERE NOT EXISTS (SELECT FROM dim d WHERE d.k = f.k);

SET client_min_messages = warning;
DROP SCHEMA explain CASCADE;
