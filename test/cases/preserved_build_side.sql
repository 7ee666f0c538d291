-- when the small side is the preserved side, per-worker match flags emit its rows once per worker or as falsely unmatched
-- setup
CREATE TABLE dim AS SELECT g AS k, g % 6 AS w FROM generate_series(1, 300) g;
INSERT INTO dim VALUES (NULL, 77), (5, 78), (5, 78);
CREATE TABLE fact AS SELECT g AS id, CASE WHEN g % 97 <> 0 THEN g / 200 - 20 END AS k, g % 9 AS v FROM generate_series(1, 40000) g;
ANALYZE dim, fact;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
-- query
SELECT d.k, d.w, count(*), count(f.id) FROM dim d LEFT JOIN fact f ON f.k = d.k GROUP BY d.k, d.w;
-- query: declined (full join)
SELECT count(*), count(f.id), count(d.w), sum(f.id), sum(d.w) FROM fact f FULL JOIN dim d ON f.k = d.k;
-- query: declined (full join)
SELECT count(*), count(f.id), count(d.w) FROM fact f FULL JOIN dim d ON f.k = d.k AND f.v > d.w + 4;
-- query
SELECT d.k, d.w FROM dim d WHERE EXISTS (SELECT 1 FROM fact f WHERE f.k = d.k);
-- query
SELECT d.k, d.w FROM dim d WHERE NOT EXISTS (SELECT 1 FROM fact f WHERE f.k = d.k AND f.v > d.w + 4);
