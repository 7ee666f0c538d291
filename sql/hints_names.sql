-- What the names in hints refer to.
\getenv srcdir PG_ABS_SRCDIR
\set tables :srcdir '/test/lib/hint_tables.sql'
\set ECHO none
\i :tables
\set ECHO all

-- Tables and aliases
CREATE TABLE "Odd ""Name""" AS TABLE dim;
SELECT plan_joins('SELECT /*+ BROADCAST(dim) */ FROM fact JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(hints.dim) */ FROM fact JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(public.dim) */ FROM fact JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST("D") */ FROM fact JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST("Odd ""Name""") */ FROM fact JOIN "Odd ""Name""" USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(fact) */ FROM fact JOIN dim USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(dim) */ FROM dim a JOIN dim USING (k) WHERE a.r = 1');
SELECT plan_joins('SELECT /*+ BROADCAST(dim) */ FROM fact f JOIN dim a USING (k) JOIN dim b ON b.k = f.j');
SELECT plan_joins('SELECT /*+ BROADCAST(g) */ FROM fact JOIN generate_series(1, 5) g (k) USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(v) */ FROM fact JOIN (VALUES (1), (2)) v (k) USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(x) */ FROM fact JOIN (dim JOIN region USING (r)) x USING (k)');

-- Subqueries, flattened or not, and the only table in one
SELECT plan_joins(format('SELECT /*+ BROADCAST(%s) */ FROM fact JOIN (%s) s USING (k)', name, subquery))
FROM (VALUES ('s', 'SELECT k FROM dim'), ('s', 'SELECT k FROM dim JOIN region USING (r)'),
             ('s', 'SELECT k FROM dim JOIN region USING (r) OFFSET 0'),
             ('s', 'SELECT k FROM dim UNION ALL SELECT j FROM other'),
             ('s', 'SELECT k FROM dim WHERE r IN (SELECT r FROM region)'),
             ('dim', 'SELECT k FROM dim GROUP BY k'),
             ('region', 'SELECT k FROM dim JOIN region USING (r) OFFSET 0')) t (name, subquery);
SELECT plan_joins('SELECT /*+ BROADCAST(dim) */ FROM fact WHERE ' || condition)
FROM (VALUES ('k IN (SELECT k FROM dim)'), ('k IN (SELECT DISTINCT k FROM dim)'),
             ('NOT EXISTS (SELECT FROM dim WHERE dim.k = fact.k)'),
             ('k NOT IN (SELECT k FROM dim)')) t (condition);

-- CTEs
SELECT plan_joins(format('WITH c AS %s (SELECT k FROM dim) SELECT /*+ BROADCAST(%s) */
                          FROM fact JOIN c x USING (k)', how, name))
FROM unnest('{"", MATERIALIZED}'::text[]) how, unnest('{c, x, dim}'::text[]) name;
\set twice 'WITH a AS (SELECT k FROM dim), c AS NOT MATERIALIZED (SELECT k FROM a) SELECT * FROM fact f JOIN c x USING (k) JOIN c y ON y.k = f.j'
SELECT plan_joins('/*+ BROADCAST(x) MERGE(y) */' || :'twice'), plan_joins('/*+ BROADCAST(c) */' || :'twice');
SELECT same_as_stock('/*+ BROADCAST(y) */' || :'twice');
SELECT plan_joins('WITH c AS (SELECT k FROM dim) INSERT INTO other (j)
                   SELECT /*+ BROADCAST(c) */ k FROM fact JOIN c USING (k)');
-- One that locks rows, however deep inside, is still run only once.
SELECT count(*) FROM plan_nodes('/*+ BROADCAST(x) */ WITH c AS NOT MATERIALIZED
    (SELECT k FROM (SELECT k FROM dim FOR UPDATE) s)
    SELECT FROM fact f JOIN c x USING (k) JOIN c y ON y.k = f.j', 'LockRows');
SELECT same_as_stock('WITH RECURSIVE up (k) AS (SELECT 80 UNION
                      SELECT /*+ BROADCAST(dim) */ k - 1 FROM up JOIN dim USING (k)) TABLE up');

-- Views and inlined functions
CREATE VIEW regional AS SELECT k FROM dim JOIN region USING (r);
CREATE FUNCTION joined() RETURNS SETOF int LANGUAGE sql STABLE AS
    'SELECT id FROM fact JOIN dim USING (k)';
SELECT plan_joins(format('SELECT /*+ BROADCAST(%s) */ FROM fact JOIN regional v USING (k)', name))
FROM unnest('{v, regional, hints.regional, region}'::text[]) name;
SELECT plan_joins('SELECT /*+ BROADCAST(dim) */ FROM joined()');

-- Partitioned tables, joined whole and partition by partition
CREATE TABLE parts (k int) PARTITION BY RANGE (k);
CREATE TABLE parts_low PARTITION OF parts FOR VALUES FROM (0) TO (50);
CREATE TABLE parts_high PARTITION OF parts FOR VALUES FROM (50) TO (100);
INSERT INTO parts SELECT k FROM dim;
ANALYZE parts;
SELECT plan_joins('SELECT /*+ BROADCAST(parts) */ FROM fact JOIN parts p USING (k)');
SET enable_partitionwise_join = on;
SELECT plan_joins(format('SELECT /*+ %s(b) */ FROM parts a JOIN parts b USING (k)', hint))
FROM unnest('{BROADCAST, MERGE}'::text[]) hint;
SELECT same_as_stock('SELECT /*+ BROADCAST(b) */ * FROM parts a JOIN parts b USING (k)');

-- Names that take part in no join
ALTER TABLE dim ADD PRIMARY KEY (k);
SELECT /*+ BROADCAST(dim) NO_BROADCAST(dim) */ count(*) FROM dim;
SELECT /*+ BROADCAST(dim) */ count(*) FROM fact LEFT JOIN dim USING (k);
SELECT /*+ NO_BROADCAST(absent) */ count(*) FROM dim;

SET client_min_messages = warning;
DROP SCHEMA hints CASCADE;
