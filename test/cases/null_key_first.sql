-- a row whose first key is null is dropped before its other keys, which might fail, are computed
-- setup
CREATE TABLE dim AS SELECT nullif(g % 5, 0) AS a, CASE WHEN g % 5 = 0 THEN 'none' ELSE g::text END AS b FROM generate_series(1, 20000) g;
CREATE TABLE fact AS SELECT nullif(g % 7, 0) AS a, CASE WHEN g % 7 = 0 THEN 'none' ELSE g::text END AS b FROM generate_series(1, 30000) g;
ANALYZE dim, fact;
SET enable_mergejoin = off;
-- query
SELECT count(*), sum(d.a) FROM fact f JOIN dim d ON d.a = f.a AND d.b::int = f.b::int;
