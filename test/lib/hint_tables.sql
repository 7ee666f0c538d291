-- The tables of the sql/hints_*.sql tests.  With no threshold, only hints lead to a broadcast.
CREATE SCHEMA hints;
SET search_path = hints, public;
CREATE TABLE fact AS SELECT g AS id, g % 100 AS k, g % 20 AS j FROM generate_series(1, 5000) g;
CREATE TABLE dim AS SELECT g AS k, g % 10 AS r FROM generate_series(0, 89) g;
CREATE TABLE other AS SELECT g AS j FROM generate_series(0, 14) g;
CREATE TABLE region AS SELECT g AS r FROM generate_series(0, 7) g;
ANALYZE fact, dim, other, region;
SET bhj.broadcast_threshold = -1;
\set SHOW_CONTEXT never
\pset format unaligned
\pset tuples_only on
