-- How hints are written, and where in a statement's text they are found.
\getenv srcdir PG_ABS_SRCDIR
\set tables :srcdir '/test/lib/hint_tables.sql'
\set ECHO none
\i :tables
\set ECHO all
\set join 'SELECT * FROM fact f JOIN dim d USING (k) JOIN other o USING (j)'

-- Spellings
SELECT hint, plan_joins(format('/*+%s*/ %s', hint, :'join')) FROM (VALUES
    (''), ('BROADCAST(d)'), (' broadcastjoin ( D ) '), (E'\tMapJoin\r\n(d,o)'),
    ('BROADCAST(d o)'), ('BROADCAST(d), BROADCAST(o)'), ('BROADCAST("d")BROADCAST(`o`)'),
    ($$BROADCAST('d')$$), ('BROADCAST(d) /* BROADCAST(o) */'), ('BROADCAST(d) -- BROADCAST(o)'),
    ('BROADCAST(d, d) MAPJOIN(d)'), ('MERGE(d) SHUFFLE_MERGE(o)'), ('MergeJoin(d o)'),
    ('SHUFFLE_REPLICATE_NL(d) BROADCAST(o)')) h (hint);

-- Bad text is skipped with a warning, and the hints around it hold.
SELECT plan_joins('/*+ BROADCAST MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ BROADCAST() MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ BROADCAST(d,) MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ BROADCAST(d + (1)) MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ BROADCAST(a.b.c) MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ REPARTITION(3, k) MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ )?! MAPJOIN(o) */' || :'join');
SELECT plan_joins('/*+ MAPJOIN(o) BROADCAST(d */' || :'join');
SELECT plan_joins('/*+ MAPJOIN(o) BROADCAST("d) */' || :'join');

-- pg_hint_plan's hints are not ours to judge.
SELECT plan_joins('/*+ Leading(((f d) o)) SeqScan(f) Rows(f d #10) Set(work_mem "1)MB")
                       NoNestLoop(f d) BROADCAST(o) */' || :'join');
-- A setting of that name does not mean that it is loaded.
SET pg_hint_plan.enable_hint = on;
SELECT plan_joins('/*+ MergeJoin(d o) */' || :'join');

-- Only a comment that opens with a plus is a hint, wherever it stands.
SELECT plan_joins(replace(:'join', '*', item)) FROM (VALUES
    ($$'/*+ BROADCAST(d) */'$$), ($$E'\'/*+ BROADCAST(d) */'$$), ('$x$/*+ BROADCAST(d) */$x$'),
    ('1 AS "/*+ BROADCAST(d) */"'), (E'1 -- /*+ BROADCAST(d) */\n'), ('1 /* + BROADCAST(d) */'),
    ('1 /* /*+ BROADCAST(d) */ */')) i (item);
SELECT plan_joins(replace(:'join', '*', item)) FROM (VALUES
    ($$'--'/*+ BROADCAST(d) */$$), ('1 +/*+ BROADCAST(d) */1'), ($$U&'a'/*+ BROADCAST(d) */$$),
    ('/* a */ /*+ BROADCAST(d) */ 1 /*+ BROADCAST(o) */')) i (item);
SELECT plan_joins(:'join' || ' /*+ BROADCAST(d) */');

-- Each statement of a string has its own hints, and warns once.
SELECT /*+ MERGE(one) */ 1 \; /*+ MERGE(two) */ SELECT 2 \; SELECT 3 \; SELECT 4 /*+ MERGE(four) */;
SELECT /*+ MERGE(one) */ 1 \; EXPLAIN (COSTS OFF) SELECT /*+ MERGE(two) */ 2 \;
    /*+ MERGE(three) */ CREATE TABLE copied AS SELECT 3 \; COPY (SELECT /*+ MERGE(four) */ 4) TO STDOUT;
DO $$ BEGIN EXECUTE E'SELECT 1; /*+ MERGE(two) */ -- done;\n SELECT 2'; END $$;

-- Scanning the text again repeats no notice.
SELECT /*+ */ 1 AS a123456789b123456789c123456789d123456789e123456789f123456789g123456789;

-- Prepared statements, also when they are planned again or the rules for strings have changed
PREPARE hinted (int) AS SELECT /*+ BROADCAST(d) */ * FROM fact JOIN dim d USING (k) WHERE id > $1;
SELECT plan_joins('EXECUTE hinted(1)');
SET plan_cache_mode = force_generic_plan;
SELECT plan_joins('EXECUTE hinted(1)');
SET bhj.enable = off;
SELECT plan_joins('EXECUTE hinted(1)'), plan_joins('/*+ MERGE(d) nonsense */' || :'join');
RESET bhj.enable;
PREPARE backslash AS SELECT /*+ */ '\';
SET standard_conforming_strings = off;
EXECUTE backslash;
RESET standard_conforming_strings;

-- Functions: the hints of a statement do not reach one that is planned meanwhile, nor the reverse.
CREATE FUNCTION folded() RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (SELECT /*+ MERGE(inside) */ count(*) FROM fact JOIN dim d USING (k));
END $$;
SELECT plan_joins('/*+ BROADCAST(d) */' || :'join' || ' WHERE id < folded()');
CREATE FUNCTION in_sql() RETURNS int LANGUAGE sql AS
    'SELECT /*+ MERGE(one) */ 1; SELECT /*+ MERGE(two) */ 2';
SELECT in_sql();

-- bhj.hints
SET bhj.hints = 'broadcast(d)';
SELECT plan_joins(:'join'), plan_joins('/*+ BROADCAST(o) */' || :'join');
SET bhj.hints = '/*+ BROADCAST(d); BROADCAST(o) */';
SELECT plan_joins(:'join');
SELECT plan_joins('/*+ MERGE(o) */' || :'join');

-- It is silent about tables that a statement does not join, and in statements not the client's.
SET bhj.hints = 'BROADCAST(dim, region, misspelt) nonsense';
SELECT count(*) FROM fact JOIN other USING (j);
SELECT count(*) FROM dim;
SELECT count(*) > 0 FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace;
DO $$ BEGIN PERFORM FROM fact JOIN other USING (j); END $$;
SET bhj.hints = 'BROADCAST(child, misspelt)';
ALTER TABLE dim ADD PRIMARY KEY (k);
CREATE TABLE child AS SELECT k FROM dim;
ALTER TABLE child ADD FOREIGN KEY (k) REFERENCES dim;
INSERT INTO child VALUES (1);
RESET bhj.hints;

SET client_min_messages = warning;
DROP SCHEMA hints CASCADE;
