-- a join reuses the lookups of the key filter that it lent to a scan, but only while it has made no others
-- setup
CREATE TABLE twice AS SELECT g % 20 AS k, g AS v FROM generate_series(1, 40) g;
CREATE TABLE some_keys AS SELECT g * 3 AS k, 'name' || g AS name FROM generate_series(1, 30) g;
CREATE TABLE fact AS SELECT g AS id, g % 41 AS a, g % 101 AS b FROM generate_series(1, 20000) g;
CREATE TABLE other AS SELECT g AS id, g % 97 AS b FROM generate_series(1, 50) g;
ANALYZE twice, some_keys, fact, other;
SET join_collapse_limit = 1;
-- query
SELECT s.name, count(*), sum(f.id), sum(t.v) FROM (fact f LEFT JOIN twice t ON t.k = f.a) JOIN some_keys s ON s.k = f.b GROUP BY 1;
-- query
SELECT s.name, count(*), sum(f.id) FROM (SELECT id, b FROM fact UNION ALL (SELECT id, b FROM other OFFSET 0) UNION ALL SELECT id, a FROM fact) f JOIN some_keys s ON s.k = f.b GROUP BY 1;
-- query
SELECT count(*), sum(f.id) FROM (fact f LEFT JOIN twice t ON t.k = f.a) JOIN some_keys s ON s.k = t.v;
-- query
SELECT s.name, sum(f.id) FROM (SELECT * FROM fact f WHERE NOT EXISTS (SELECT FROM twice t WHERE t.k = f.a AND t.v > f.b)) f JOIN some_keys s ON s.k = f.b GROUP BY 1;
