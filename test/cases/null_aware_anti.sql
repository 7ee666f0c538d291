-- NOT IN and NOT EXISTS disagree about NULL keys on either side, and dropping NULL rows early changes the answer
-- setup
CREATE TABLE dim AS SELECT g * 2 AS a, g % 5 AS b, 'plain'::text AS kind FROM generate_series(0, 99) g;
INSERT INTO dim VALUES (NULL, 1, 'null_a'), (7, NULL, 'null_b');
CREATE TABLE fact AS
SELECT g AS id, CASE WHEN g % 17 <> 0 THEN g % 250 END AS a, CASE WHEN g % 19 <> 0 THEN g % 7 END AS b
FROM generate_series(1, 10000) g;
ANALYZE dim, fact;
-- query
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE f.a NOT IN (SELECT a FROM dim WHERE kind = 'plain');
-- query
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE f.a NOT IN (SELECT a FROM dim);
-- query
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE f.a NOT IN (SELECT a FROM dim WHERE kind = 'absent');
-- query: optional (NOT IN with two columns)
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE (f.a, f.b) NOT IN (SELECT a, b FROM dim);
-- query
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE NOT EXISTS (SELECT 1 FROM dim d WHERE d.a = f.a);
-- query
SELECT count(*), count(f.a), sum(f.id) FROM fact f WHERE NOT EXISTS (SELECT 1 FROM dim d WHERE d.a = f.a AND d.b <> f.b);
-- query
SELECT count(*), count(d.kind), sum(f.id) FROM fact f LEFT JOIN dim d ON d.a = f.a WHERE d.b IS NULL;
-- query
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.b = f.b AND d.a IS NOT DISTINCT FROM f.a;
