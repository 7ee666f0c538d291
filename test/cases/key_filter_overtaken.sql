-- Other rows reach a join between a scan's use of its key filter and the batch that was filtered.
CREATE TABLE f AS SELECT g % 301 AS k, g % 10 AS j FROM generate_series(1, 20000) g;
CREATE TABLE few AS SELECT g AS k FROM generate_series(1, 10) g;
CREATE TABLE twice AS SELECT g % 3 AS j FROM generate_series(1, 6) g;
CREATE TABLE d AS SELECT g AS k, 'd' || g AS name FROM generate_series(1, 300, 2) g;
ANALYZE f, few, twice, d;
SET join_collapse_limit = 1;

-- query
SELECT f.k, t.j, d.name FROM f LEFT JOIN twice t ON t.j = f.j JOIN d ON d.k = f.k;

-- query
SELECT u.k, d.name
FROM (SELECT k % 300 AS k FROM generate_series(1, 5000) k UNION ALL TABLE few) u JOIN d USING (k);
