-- under a case-insensitive collation equal strings have different bytes (without ICU this falls back to "C" and the first query says f)
-- setup
DO $$
BEGIN
  CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN
  CREATE COLLATION nocase FROM "C";
END $$;
CREATE TABLE dim (id int, name text COLLATE nocase);
INSERT INTO dim SELECT g, 'Item' || g FROM generate_series(1, 40) g;
INSERT INTO dim VALUES (41, 'ITEM1'), (42, 'item1');
CREATE TABLE fact (id int, dim_id int, name text COLLATE nocase, plain text);
INSERT INTO fact
SELECT g, g % 42 + 1, s, s FROM (SELECT g, (ARRAY['item', 'ITEM', 'Item'])[1 + g % 3] || g % 50 AS s FROM generate_series(1, 9000) g) x;
ANALYZE dim, fact;
-- core hashes a name by its bytes under any collation, but its count(DISTINCT) sorts
CREATE VIEW spelled AS SELECT f.name::name COLLATE nocase AS n FROM fact f JOIN dim d ON d.id = f.dim_id;
CREATE TYPE boxed_name AS (n name COLLATE nocase);
-- query: optional (no join)
SELECT 'a' = 'A' COLLATE nocase;
-- query
SELECT d.id, count(*) FROM fact f JOIN dim d ON d.name = f.name GROUP BY d.id;
-- query
SELECT d.id, count(*) FROM fact f JOIN dim d ON d.name = f.plain GROUP BY d.id;
-- query
SELECT d.id, count(*) FROM fact f JOIN dim d ON d.name = f.name COLLATE "C" GROUP BY d.id;
-- query
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.id = f.dim_id WHERE f.name = 'iTeM7';
-- query
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.id = f.dim_id WHERE f.plain COLLATE nocase IN ('iTeM7', 'itEM8');
-- query
SELECT min(f.id), count(*) FROM fact f JOIN dim d ON d.id = f.dim_id GROUP BY f.name;
-- query
SELECT count(DISTINCT n) FROM spelled;
-- query
SELECT count(DISTINCT ARRAY[n]) FROM spelled;
-- query
SELECT count(DISTINCT ROW(n)::boxed_name) FROM spelled;
