-- NOT IN becomes an anti join only where that gives the same rows and raises no new error
CREATE TABLE dim AS SELECT g * 2 AS a, (g * 2)::text AS t, g % 5 AS b FROM generate_series(0, 99) g;
CREATE TABLE nulls AS SELECT a, t, b FROM dim UNION ALL SELECT NULL, NULL, 1;
CREATE TABLE fact AS
SELECT g AS id, nullif(g % 250, 17) AS a, nullif(g % 250, 17)::varchar AS t, g % 7 AS b
FROM generate_series(1, 5000) g;
CREATE VIEW absent AS SELECT * FROM fact WHERE a NOT IN (SELECT a FROM dim);
CREATE SEQUENCE calls;
CREATE TYPE share AS (parts int);
CREATE FUNCTION size(share) RETURNS numeric IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 10 / $1.parts; END';
CREATE CAST (share AS numeric) WITH FUNCTION size AS IMPLICIT;
CREATE TABLE shares AS SELECT id, b, ROW(b)::share AS s FROM fact;
ANALYZE dim, nulls, fact, shares;
-- query
SELECT id FROM fact WHERE a <> ALL (SELECT a FROM dim WHERE b > 1);
-- query
SELECT id FROM fact WHERE a <> ALL (SELECT a FROM nulls);
-- query
SELECT id FROM fact WHERE a <> ALL (SELECT a FROM nulls WHERE b > 9);
-- query
SELECT id FROM fact WHERE NOT (a IN (SELECT a FROM dim)) AND (b = 1 AND NOT id = ANY (SELECT a FROM dim));
-- query
SELECT id FROM fact WHERE t NOT IN (SELECT t FROM dim) AND t LIKE '1%';
-- query
SELECT id FROM fact WHERE a NOT IN (SELECT a FROM dim) AND id % 2 = 0 AND id::bigint / 10 > 5;
-- query
SELECT id FROM fact WHERE a + 1 NOT IN (SELECT a::bigint FROM dim);
-- query
SELECT id FROM fact WHERE a::numeric NOT IN (SELECT a FROM dim);
-- query
SELECT id FROM fact WHERE a NOT IN (SELECT max(a) FROM dim GROUP BY b UNION SELECT 3 ORDER BY 1 LIMIT 4);
-- query
SELECT id FROM fact WHERE a NOT IN (SELECT a FROM nulls WHERE a NOT IN (SELECT b FROM dim));
-- query
WITH c AS MATERIALIZED (SELECT a FROM dim) SELECT id FROM fact WHERE a NOT IN (TABLE c);
-- query
WITH c AS (SELECT a FROM dim) SELECT id FROM fact WHERE a NOT IN (WITH d AS (TABLE c) TABLE d);
-- query
SELECT id FROM absent UNION ALL SELECT count(*) FROM absent;
-- query
SELECT f.id, d.a FROM fact f JOIN dim d ON d.b < f.b AND f.a NOT IN (SELECT a FROM dim) WHERE d.a < 9;
-- query
SELECT f.id FROM fact f LEFT JOIN dim d ON d.a = f.a WHERE d.b NOT IN (SELECT a FROM dim);
-- query
SELECT f.id FROM fact f LEFT JOIN dim d ON d.a = f.a WHERE d.b NOT IN (SELECT a FROM dim WHERE b > 9);
-- query
SELECT g, (SELECT count(*) FROM fact WHERE a NOT IN (SELECT nullif(a, g) FROM dim WHERE b < g))
FROM generate_series(0, 4) g;
-- query
SELECT id FROM fact WHERE 1 / b NOT IN (SELECT a FROM dim WHERE b > 9);  -- the key is never computed
-- query: optional (stock does not run the subquery when no row asks for it)
SELECT id FROM fact WHERE b > 9 AND a NOT IN (SELECT 1 / b FROM dim);
-- query
SELECT id FROM fact WHERE a::float8 NOT IN (SELECT 1e400 FROM dim WHERE b > 9);  -- never cast
-- query: declined (NOT IN guards a division in the scan)
SELECT id FROM fact WHERE b NOT IN (SELECT a FROM dim) AND 10 / b > 2;
-- query: declined (NOT IN guards a division in the scan, from inside a subquery)
SELECT id FROM (SELECT * FROM fact WHERE b NOT IN (SELECT a FROM dim)) s WHERE 10 / b > 2;
-- query: declined (NOT IN guards a user's implicit cast)
SELECT id FROM shares WHERE b NOT IN (SELECT a FROM dim) AND s > 2.5;
-- query: optional (NOT IN guards a division in a join)
SELECT id FROM fact f JOIN dim d ON d.a = 12 / f.b WHERE f.b NOT IN (SELECT a FROM dim);
-- query: optional (NOT IN guards a division below an outer join)
SELECT d.a, s.q FROM dim d
LEFT JOIN (SELECT a, coalesce(10 / b, 0) AS q FROM fact WHERE b NOT IN (SELECT a FROM dim)) s USING (a);
-- query: declined (stock stops reading the subquery before the division by zero)
SELECT id FROM fact WHERE b * 0 <> ALL (SELECT 1 / (a - 100) FROM dim);
-- query: declined (volatile)
SELECT id FROM fact WHERE a + 0 * nextval('calls') NOT IN (SELECT a FROM dim);
-- query: declined (correlated)
SELECT id FROM fact f WHERE id < 99 AND a NOT IN (SELECT a FROM nulls n WHERE n.b = f.b);
-- query: declined (not a condition of its own)
SELECT id FROM fact WHERE b = 1 OR a NOT IN (SELECT a FROM dim);
-- query: declined (its value is needed)
SELECT id, a NOT IN (SELECT a FROM nulls) FROM fact;
-- query: declined (not equality)
SELECT id FROM fact WHERE a > ALL (SELECT a FROM dim);
-- query: declined (the rows are locked)
SELECT id FROM fact WHERE a NOT IN (SELECT a FROM dim) FOR SHARE;
