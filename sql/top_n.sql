-- A join below ORDER BY ... LIMIT drops the rows that cannot be among the first.
CREATE SCHEMA top_n;
SET search_path = top_n, public;
CREATE TABLE dim AS SELECT g AS k, nullif('n' || g % 37, 'n5') AS name FROM generate_series(1, 90) g;
CREATE TABLE fact AS
SELECT g AS id, g % 100 AS k, nullif(g * 7919 % 500, 3) AS v, (g * 31 % 977) / 8.0 AS amount,
       CASE WHEN g % 1000 = 0 THEN 'NaN' ELSE (g * 13 % 801)::float8 END AS x
FROM generate_series(1, 20000) g;
ANALYZE dim, fact;

CREATE VIEW endings (ending, filtered) AS VALUES
  ('f.v, f.id LIMIT 5', true), ('f.v DESC, f.id LIMIT 5', true),
  ('f.v DESC NULLS LAST, f.id DESC LIMIT 70 OFFSET 30', true), ('f.v NULLS FIRST, f.id LIMIT 50', true),
  ('f.amount DESC, f.id LIMIT 9', true), ('f.x DESC, f.id LIMIT 40', true),
  ('d.name COLLATE "C" DESC NULLS LAST, f.id LIMIT 300', true), ('f.v FETCH FIRST 3 ROWS WITH TIES', true),
  ('f.v + 1, f.id LIMIT 5', false), ('f.v, f.id LIMIT 15000', false), ('f.v, f.id OFFSET 19000', false),
  ('f.v, f.id LIMIT (SELECT 5)', false);
CREATE VIEW faults AS
SELECT ending FROM endings,
  format('SELECT f.id, f.v, d.name FROM fact f LEFT JOIN dim d USING (k) ORDER BY %s', ending) query
WHERE NOT same_as_stock(query)
   OR filtered <> EXISTS (SELECT FROM plan_nodes(query, 'BroadcastHashJoin') node
                          WHERE (node ->> 'Rows Removed by Top-N Filter')::float8 > 0);

CALL force_bhj('serial');
TABLE faults;

-- A rescan starts from nothing.
SELECT same_as_stock($$
  SELECT low, ARRAY(SELECT f.id FROM fact f JOIN dim d USING (k) WHERE f.v > low ORDER BY f.v, f.id LIMIT 3)
  FROM generate_series(0, 400, 100) low $$);

-- A sort that never runs needs no collation.
CREATE TABLE mixed (k int, a text COLLATE "C", b text COLLATE "POSIX");
SELECT plan_has($$
  SELECT ab FROM (SELECT k, a || b AS ab FROM mixed OFFSET 0) m JOIN dim USING (k) ORDER BY ab LIMIT 1 $$);

CALL force_bhj('parallel');
TABLE faults;

-- With the sort above the Gather, each worker filters by what it has seen.
SET enable_gathermerge = off;
TABLE faults;

-- Keys that outgrow work_mem end the filtering.
SET work_mem = '64kB';
SELECT same_as_stock($$
  SELECT f.id FROM (SELECT id, k, rpad((-id)::text, 900) AS long FROM fact OFFSET 0) f JOIN dim USING (k)
  ORDER BY f.long LIMIT 200 $$, ordered => true);

SET client_min_messages = warning;
DROP SCHEMA top_n CASCADE;
