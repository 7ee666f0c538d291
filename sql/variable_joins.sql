-- Joins that probe a broadcast variable's own table.
CREATE SCHEMA variable_joins;
SET search_path = variable_joins, public;

CREATE TABLE f AS
    SELECT nullif(i % 700, 13) AS k, i % 5 AS part, 'c' || i % 90 AS code, i AS amount
    FROM generate_series(1, 5000) i;
ANALYZE f;
SELECT bhj.broadcast('v', $$
    SELECT 'n' || i % 40 AS name, i * 2::bigint AS id, nullif(i % 5, 4) AS part
    FROM generate_series(1, 300) i$$, '{id}');
SELECT bhj.broadcast('many', $$
    SELECT nullif(i % 100, 7) AS id, i AS n FROM generate_series(1, 300) i$$, '{id}');
SELECT bhj.broadcast('pairs', $$
    SELECT i AS n, ('c' || i % 60)::varchar AS code, i % 7 AS part
    FROM generate_series(1, 500) i$$, '{part, code}');
SELECT bhj.broadcast('decimals', 'SELECT i * 1.00 AS id FROM generate_series(1, 50) i', '{id}');
SELECT bhj.broadcast('empty', 'SELECT 1 AS id, 2 AS n WHERE false', '{id}');

CREATE TABLE queries (query text);
INSERT INTO queries VALUES
    ('SELECT name, sum(amount) FROM f JOIN v ON id = k GROUP BY 1'),
    ('SELECT * FROM f JOIN v ON id = k WHERE name LIKE ''n1%'' AND v.part > 1'),
    ('SELECT amount FROM f JOIN v ON id = k AND v.part = f.part'),
    ('SELECT * FROM f LEFT JOIN v ON id = k AND v.part = 2 WHERE name IS DISTINCT FROM ''n2'''),
    ('SELECT amount FROM f JOIN v ON id = k AND amount / v.part > 9 WHERE sqrt(v.part) > 0'),
    ('SELECT amount FROM f JOIN v ON id = k WHERE v.part > (SELECT min(part) FROM f)'),
    ('SELECT * FROM f JOIN many ON id = k'),
    ('SELECT amount FROM f WHERE EXISTS (SELECT FROM many WHERE id = k)'),
    ('SELECT amount FROM f WHERE EXISTS (SELECT FROM many WHERE id = k AND n > 250)'),
    ('SELECT amount FROM f WHERE NOT EXISTS (SELECT FROM many WHERE id = k AND n > 250)'),
    ('SELECT * FROM f JOIN pairs USING (code, part)'),
    ('SELECT * FROM f JOIN pairs USING (code, part) WHERE part = 3'),
    ('SELECT amount, id FROM f JOIN decimals ON id = k::numeric'),
    ('SELECT * FROM f LEFT JOIN empty ON id = k'),
    ('SELECT a.name, b.name FROM f LEFT JOIN v a ON a.id = k LEFT JOIN v b ON b.id = f.part');
CREATE FUNCTION strategies(query text) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(DISTINCT s, ', ') FROM plan_property(query, 'BroadcastExchange', 'Strategy') s
    WHERE same_as_stock(query)
$$;
CREATE VIEW other_strategies AS
    SELECT * FROM (SELECT query, strategies(query) FROM queries) q
    WHERE strategies IS DISTINCT FROM 'variable';

-- No hint or threshold is needed.
SET bhj.broadcast_threshold = -1;
SELECT explain_masked('SELECT amount FROM f JOIN v ON id = k WHERE name > ''n3''',
                      'ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF');
SELECT relation, broadcast, reason FROM bhj.advise('SELECT * FROM f JOIN v ON id = k')
WHERE broadcast;
TABLE other_strategies;
CALL force_bhj('no leader');
SELECT count(*) FROM queries WHERE same_as_stock(query);
SELECT strategies('SELECT name, sum(amount) FROM f LEFT JOIN v ON id = k GROUP BY 1'),
       plan_has('SELECT name, sum(amount) FROM f LEFT JOIN v ON id = k GROUP BY 1', 'Gather');
CALL force_bhj('serial');
SELECT strategies('SELECT amount FROM f WHERE k NOT IN (SELECT id FROM v)') AS no_null,
       strategies('SELECT amount FROM f WHERE k NOT IN (SELECT id FROM many)') AS null_key;

-- Other joins build a table as usual.
SELECT strategies(query), query FROM (VALUES
    ('SELECT * FROM f LEFT JOIN pairs USING (code)'),
    ('SELECT * FROM f LEFT JOIN v ON id + 1 = k'),
    ('SELECT v FROM f LEFT JOIN v ON id = k'),
    ('SELECT * FROM f LEFT JOIN pairs p ON p.part = f.part AND p.code::bpchar = f.code::char(5)'),
    ('SELECT amount FROM f WHERE k NOT IN (SELECT id FROM many WHERE n < 5)')) t (query);

-- A prepared join sees new contents and new keys.
PREPARE total AS SELECT sum(n) FROM f LEFT JOIN empty ON id = k;
EXECUTE total;
SELECT bhj.broadcast('empty', 'SELECT 1 AS id, 2 AS n', '{id}', true);
EXECUTE total;
SELECT bhj.broadcast('empty', 'SELECT 1 AS id, 3 AS n', '{n}', true);
EXECUTE total;

-- A variable that can be written to is scanned.
BEGIN;
ALTER TABLE v DISABLE TRIGGER USER;
ALTER TABLE many DISABLE TRIGGER USER;
ALTER TABLE pairs DISABLE TRIGGER USER;
UPDATE v SET part = 2;
SELECT count(*) FROM queries WHERE same_as_stock(query);
SELECT strategies('SELECT * FROM f LEFT JOIN v ON id = k AND v.part = 2');
ROLLBACK;

-- Privileges and row security apply.
CREATE ROLE regress_bhj_joiner;
GRANT USAGE ON SCHEMA variable_joins TO regress_bhj_joiner;
GRANT SELECT ON f, v TO regress_bhj_joiner;
ALTER TABLE v ENABLE ROW LEVEL SECURITY;
CREATE POLICY low ON v USING (id < 9);
SET ROLE regress_bhj_joiner;
SELECT count(*) FROM f JOIN many ON id = k;
SELECT max(id), strategies('SELECT * FROM f LEFT JOIN v ON id = k') FROM f JOIN v ON id = k;
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA variable_joins CASCADE;
DROP ROLE regress_bhj_joiner;
