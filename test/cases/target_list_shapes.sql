-- whole rows, system columns, placeholders, subplans and empty target lists must all be resolvable above and inside the custom node
-- setup
CREATE TABLE dim (k int PRIMARY KEY, label text, w int);
INSERT INTO dim SELECT g, 'd' || g, nullif(g % 5, 0) FROM generate_series(1, 50) g;
CREATE TABLE fact AS SELECT g AS id, g % 70 AS k, g % 9 AS v FROM generate_series(1, 2000) g;
ANALYZE dim, fact;
-- query
SELECT f::text, d::text, d IS NULL FROM fact f LEFT JOIN dim d ON d.k = f.k;
-- query
SELECT count(DISTINCT f.ctid), count(DISTINCT d.ctid), bool_and(f.tableoid = 'fact'::regclass), count(d.tableoid), count(f.xmin) FROM fact f LEFT JOIN dim d ON d.k = f.k;
-- query
SELECT f.id, s.one, s.filled FROM fact f LEFT JOIN (SELECT k, 1 AS one, coalesce(w, -1) AS filled FROM dim) s ON s.k = f.k;
-- query
SELECT s.filled, count(*), count(s.one) FROM fact f LEFT JOIN (SELECT k, 1 AS one, coalesce(w, -1) AS filled FROM dim) s ON s.k = f.k GROUP BY s.filled;
-- query
SELECT 'x' FROM fact f JOIN dim d ON d.k = f.k AND d.w > f.v;
-- query
SELECT d.k, f.k, d.k, f.id, (SELECT max(e.k) FROM dim e WHERE e.w = f.v AND e.k < d.k) FROM fact f JOIN dim d ON d.k = f.k;
-- query
SELECT f.id, generate_series(1, d.w) FROM fact f JOIN dim d ON d.k = f.k WHERE f.v IN (SELECT w FROM dim) OR f.id < 20;
-- query
SELECT d.label, sum(f.v) + d.w, rank() OVER (ORDER BY sum(f.v), d.k) FROM fact f JOIN dim d ON d.k = f.k GROUP BY d.k;
-- query: declined (full join)
SELECT k, count(*) FROM fact FULL JOIN dim USING (k) GROUP BY k;
