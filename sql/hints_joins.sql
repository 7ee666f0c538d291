-- How hints and bhj.force steer the choice of joins.
\getenv srcdir PG_ABS_SRCDIR
\set tables :srcdir '/test/lib/hint_tables.sql'
\set ECHO none
\i :tables
\set ECHO all
\set two 'SELECT * FROM fact f JOIN dim d USING (k)'
\set four 'SELECT * FROM fact f JOIN dim d USING (k) JOIN other o USING (j) JOIN region r USING (r)'

-- Each method, whatever the settings prefer
SELECT plan_joins(format('/*+ %s(d) */ %s', hint, :'two'))
FROM unnest('{BROADCAST, MERGE, SHUFFLE_HASH, SHUFFLE_REPLICATE_NL}'::text[]) hint;
BEGIN;
SET LOCAL enable_mergejoin = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_nestloop = off;
SET LOCAL enable_sort = off;
SET LOCAL bhj.force = on;
SELECT plan_joins(format('/*+ %s(d) */ %s', hint, :'two'))
FROM unnest('{BROADCAST, MERGE, SHUFFLE_HASH, SHUFFLE_REPLICATE_NL}'::text[]) hint;
ROLLBACK;

-- SHUFFLE_HASH builds on its side.  Of two sides to broadcast, the cheaper is taken.
SELECT plan_nodes('/*+ SHUFFLE_HASH(f) */' || :'two', 'Hash', false) #>> '{Plans, 0, Alias}';
SELECT plan_joins('/*+ BROADCAST(f, d) */' || :'two');

-- Priorities
SELECT plan_joins('/*+ MERGE(d) BROADCAST(d) */' || :'two');
SELECT plan_joins('/*+ SHUFFLE_HASH(f) MERGE(d) */' || :'two');
SELECT plan_joins('/*+ SHUFFLE_REPLICATE_NL(d) SHUFFLE_HASH(d) */' || :'two');
SELECT plan_joins('/*+ NO_BROADCAST(d) BROADCAST(d) */' || :'two');
SET bhj.hints = 'BROADCAST(d)';
SELECT plan_joins('/*+ NO_BROADCAST(d) */' || :'two');
RESET bhj.hints;

-- A hint that cannot be followed says why, and leaves the join to the next one.
SELECT plan_joins('SELECT /*+ BROADCAST(f) MERGE(f) */ * FROM fact f LEFT JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ BROADCAST(d) MERGE(d) SHUFFLE_HASH(d) */ * FROM fact f JOIN dim d ON f.k < d.k');
SELECT plan_joins('SELECT /*+ SHUFFLE_REPLICATE_NL(d) */ * FROM fact f FULL JOIN dim d USING (k)');
SELECT plan_joins('SELECT /*+ MERGE(s) */ * FROM other o, LATERAL (SELECT * FROM dim WHERE k = o.j OFFSET 0) s');
CREATE TABLE wide AS SELECT id, md5(id::text) FROM fact;
ANALYZE wide;
SET bhj.max_broadcast_size = '64kB';
SELECT plan_joins('SELECT /*+ BROADCAST(wide) */ * FROM fact JOIN wide USING (id)');
RESET bhj.max_broadcast_size;

-- Several joins, also in a fixed order, in parallel and under the genetic search
\set all '/*+ BROADCAST(o) MERGE(d) SHUFFLE_REPLICATE_NL(r) */' :four
SELECT plan_joins(:'all'), same_as_stock(:'all');
SET join_collapse_limit = 1;
SELECT plan_joins(:'all'), same_as_stock(:'all');
RESET join_collapse_limit;
SET geqo_threshold = 2;
SELECT plan_joins(:'all'), same_as_stock(:'all');
SELECT (plan_nodes(:'all', 'Nested Loop', false) ->> 'Total Cost')::numeric > 1;
RESET geqo_threshold;
CALL force_bhj('parallel');
SELECT plan_joins(:'all'), same_as_stock(:'all');

-- bhj.force takes every join that NO_BROADCAST leaves it.
CALL force_bhj('serial');
SELECT plan_joins(:'four') !~ 'Join|Loop', same_as_stock(:'four');
SELECT plan_joins('/*+ NO_BROADCAST(d) */' || :'two');
SELECT plan_joins('/*+ NO_BROADCAST(d, f) */' || :'two');
SELECT plan_joins('/*+ NO_BROADCAST(d) */' || :'four') !~ 'Join|Loop|\md\M';
SELECT plan_joins('SELECT /*+ NO_BROADCAST(s, dim) */ * FROM fact
                   JOIN (SELECT k FROM dim JOIN region USING (r)) s USING (k)');
SET geqo_threshold = 2;
SELECT plan_joins(:'four') !~ 'Join|Loop', same_as_stock(:'four');

SET client_min_messages = warning;
DROP SCHEMA hints CASCADE;
