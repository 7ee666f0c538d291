-- bhj.value: keys, results and privileges.
CREATE SCHEMA variable_value;
SET search_path = variable_value, public;

SELECT bhj.broadcast('v', $$
    SELECT i::bigint AS id, 'n' || i AS name, i::smallint AS small, i / 4.0 AS price,
           nullif(i, 2) AS sometimes, ARRAY[i, -i] AS list
    FROM generate_series(-3, 5) i UNION ALL SELECT NULL, 'null key', 0::smallint, 0, 0, NULL$$, '{id}');

-- Keys of compatible types; a missing or null key gives "otherwise", a null column does not.
SELECT bhj.value('v', -1, 'name', '?') AS int, bhj.value('v', (-1)::smallint, 'name', '?') AS small,
       bhj.value('v', '-1', 'name', '?') AS literal, bhj.value('v', ROW(-1), 'name', '?') AS row,
       bhj.value('v', 6, 'name', '?') AS missing, bhj.value('v', NULL, 'name', '?') AS null_key,
       bhj.value('v', -9223372036854775807, 'name', NULL) IS NULL AS far,
       bhj.value('v', 2, 'sometimes', 0) IS NULL AS null_column;
SELECT bhj.value('v', 1.5, 'name', '?');
SELECT bhj.value('v', '1'::text, 'name', '?');
SELECT bhj.value('v', ROW(1, 2), 'name', '?');

-- The result has the type of "otherwise".
SELECT bhj.value('v', -3, 'small', 0) AS int, bhj.value('v', -3, 'small', 0.0) AS numeric,
       bhj.value('v', -3, 'price', 0::float8) AS float, bhj.value('v', -3, 'list', '{}'::bigint[]),
       pg_typeof(bhj.value('v', 1, 'small', 0::bigint));
SELECT bhj.value('v', 1, 'price', 0);
SELECT bhj.value('v', 1, 'id', 0);
SELECT bhj.value('v', 99, 'small', NULL);
SELECT bhj.value('v', 1, 'nothing', '');
SELECT bhj.value('v', 1, NULL, '');
SELECT bhj.value('pg_class', 1, 'relname', '');

-- Of the types that convert to text, char(n) keeps its padding, and "char" and varchar their type.
SELECT bhj.broadcast('codes', $$SELECT 1 AS k, 'ab'::char(4) AS padded, 'r'::"char" AS kind$$, '{k}');
SELECT k, format('[%s]', bhj.value('codes', k, 'padded', '?'::char(4))) AS padded,
       bhj.value('codes', k, 'kind', '?'::"char") AS kind
FROM generate_series(1, 2) k;
SELECT pg_typeof(bhj.value('codes', 1, 'kind', '?'::"char")) AS char,
       pg_typeof(bhj.value('codes', 1, 'padded', '?')) AS literal,
       pg_typeof(bhj.value('codes', 1, 'padded', NULL)) AS null,
       pg_typeof(bhj.value('codes', 1, 'padded', '?'::varchar)) AS varchar,
       pg_typeof(bhj.value('codes', 1, 'padded', '?'::name)) AS name;

-- Several key columns, and a key with several rows.
SELECT bhj.broadcast('pairs', $$VALUES (1, 'a', 10), (1, 'b', 20), (2, 'a', 30), (2, 'a', 40)$$,
                     '{column2, column1}');
SELECT bhj.value('pairs', ROW('b', 1), 'column3', 0) AS literal,
       bhj.value('pairs', ('a'::varchar, 1::bigint), 'column3', 0) AS typed,
       bhj.value('pairs', ROW('a', NULL), 'column3', 0) AS with_null,
       bhj.value('pairs', NULL, 'column3', 0) AS bare_null;
SELECT bhj.value('pairs', ROW('a', 2), 'column3', 0);
SELECT bhj.value('pairs', 'a', 'column3', 0);

-- The names may change from row to row.
SELECT bhj.value(n, k, c, 0) FROM (VALUES ('v', 1, 'small'), ('v', 3, 'sometimes')) t (n, k, c);

-- Every kind of key and index finds what a subquery finds.
CREATE TYPE mood AS ENUM ('sad', 'happy');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE FUNCTION agrees(stored text, given text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    result boolean;
BEGIN
    PERFORM bhj.broadcast('keyed', format(
        'SELECT DISTINCT ON (k) %s AS k, i FROM generate_series(1, 400, 3) i', stored), '{k}');
    EXECUTE format($q$
        SELECT bool_and(got = coalesce(wanted, -1)) AND bool_or(got > 0)
        FROM (SELECT bhj.value('keyed', k, 'i', -1), (SELECT i FROM keyed WHERE keyed.k = g.k)
              FROM (SELECT %s AS k FROM generate_series(1, 200) i) g) t (got, wanted)$q$, given)
    INTO result;
    PERFORM bhj.destroy('keyed');
    RETURN result;
END $$;
SELECT stored, given, agrees(stored, given) FROM (VALUES
    ('i / 3', 'i - 9'), ('-i', '-i::smallint'), ('i * 1000003', 'i * 1000003::bigint'),
    ('i::smallint', 'i + 65536::bigint * (i % 2)'), ('i::positive', 'i'), ('i', 'i::positive'),
    ('i::numeric', 'i'), ('i * 1.0', 'i * 1.000'), ('(i - 1)::float8', '-(1 - i)::float4'),
    ('i::text', 'i::varchar'), ('i::text', 'i::text::name'), ('i::char(8)', 'i::varchar'),
    ('i::varchar(8)', 'i::text'), ('md5(i::text)::uuid', 'md5(i::text)::uuid'),
    ('repeat(i::text, 800)', 'repeat(i::text, 800)'), ('i * ''1d''::interval', 'i * ''24h''::interval'),
    ('current_date + i + time ''0:00''', 'current_date + i'), ('ARRAY[i]', 'ARRAY[i]'),
    ('''happy''::mood', '(enum_range(NULL::mood))[i]'), ('(i, ''x'')::pair', '(i, ''x'')::pair'),
    ('to_jsonb(i)', 'to_jsonb(i)'), ('(4e9 + i)::bigint::oid', '(4e9 + i)::bigint::oid')
) t (stored, given);

-- Large values outlive their source, and an empty variable has no keys.
CREATE TABLE documents AS
    SELECT 1 AS id, string_agg(md5(i::text), '') AS body FROM generate_series(1, 9000) i;
SELECT bhj.broadcast('large', 'TABLE documents', '{id}'), md5(body) FROM documents;
DROP TABLE documents;
SELECT md5(bhj.value('large', 1, 'body', ''));
SELECT bhj.broadcast('empty', 'SELECT 1 AS k, 2 AS v WHERE false', '{k}');
SELECT bhj.value('empty', 0, 'v', -1);

-- A PL/pgSQL expression sees each new version.
DO $$
BEGIN
    FOR i IN 1..3 LOOP
        PERFORM bhj.broadcast('counter', format('SELECT 0 AS k, %s AS v', i), '{k}', true);
        RAISE NOTICE '%', bhj.value('counter', 0, 'v', 0);
        IF i = 2 THEN COMMIT; END IF;
    END LOOP;
END $$;

-- Workers use it.
CREATE TABLE facts AS SELECT i % 12 - 4 AS id FROM generate_series(1, 30000) i;
CALL force_bhj('no leader');
SELECT plan_has($$SELECT sum(bhj.value('v', id, 'small', 100)) FROM facts$$, 'Gather');
SELECT sum(bhj.value('v', id, 'small', 100)),
       (SELECT sum(coalesce(small, 100)) FROM facts LEFT JOIN v USING (id)) AS joined
FROM facts;
RESET ALL;
SET search_path = variable_value, public;

-- No role reads what it could not SELECT.
\set VERBOSITY terse
CREATE ROLE regress_bhj_reader;
GRANT USAGE, CREATE ON SCHEMA variable_value TO regress_bhj_reader;
CREATE FUNCTION name_of(k int) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN bhj.value('v', k, 'name', '?');
END $$;
BEGIN;
SELECT name_of(1);
SET ROLE regress_bhj_reader;
SELECT name_of(1);
ROLLBACK;
GRANT SELECT (name, small) ON v TO regress_bhj_reader;
SET ROLE regress_bhj_reader;
SELECT name_of(1);
RESET ROLE;
GRANT SELECT (id) ON v TO regress_bhj_reader;
SET ROLE regress_bhj_reader;
SELECT name_of(1);
SELECT bhj.value('v', 1, 'price', 0.0);
SELECT bhj.unpersist('v');
SELECT bhj.destroy('v');
SELECT bhj.broadcast('v', 'SELECT 1 AS id', '{id}', true);
SELECT bhj.broadcast('mine', 'TABLE facts', '{id}');
SELECT bhj.broadcast('mine', 'SELECT id, name FROM v', '{id}');
SELECT owner FROM bhj.variables WHERE name = 'mine';

-- Forced row security does not hide old rows from a replacement.
ALTER TABLE mine ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
SELECT bhj.broadcast('mine', 'SELECT id, name FROM v WHERE id = 1', '{id}', true);
SELECT bhj.value('mine', 1, 'name', 'hidden');
RESET ROLE;
TABLE mine;

ALTER TABLE v ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON v USING (id = current_setting('app.id')::int);
SET ROLE regress_bhj_reader;
BEGIN;
SET LOCAL app.id = 1;
SELECT name_of(1), name_of(2);
SET LOCAL app.id = 2;
SELECT name_of(1), name_of(2);
SELECT string_agg(bhj.value('v', i, 'name', '?'), ' ') FROM generate_series(1, 3) i;

-- A call in a query reads the table once, even if none of its arguments is a column.
SELECT pg_stat_get_xact_numscans('v'::regclass) AS before \gset
SELECT count(bhj.value('v', 2, 'name', '?')), count((SELECT bhj.value('v', i, 'name', NULL)))
FROM generate_series(1, 100) i;
SELECT pg_stat_get_xact_numscans('v'::regclass) - :before AS scans;
COMMIT;
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA variable_value CASCADE;
DROP ROLE regress_bhj_reader;
