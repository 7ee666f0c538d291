-- Making, replacing and removing broadcast variables.
CREATE SCHEMA variables;
SET search_path = variables, public;
CREATE TABLE product AS
    SELECT i::bigint AS id, 'p' || i AS name, i / 4.0 AS price FROM generate_series(1, 100) i;
CREATE VIEW listed AS
    SELECT name, owner = current_user AS mine, keys, rows, memory_bytes > 0 AS in_memory,
           block_bytes, state, uses
    FROM bhj.variables ORDER BY name;

SELECT bhj.broadcast('products', 'SELECT id, name FROM product', '{id}');
TABLE listed;

-- It is a snapshot.
UPDATE product SET name = 'changed';
SELECT bhj.value('products', 7, 'name', 'unknown'), (SELECT name FROM products WHERE id = 7);
TABLE listed;

-- Nothing writes to it.
INSERT INTO products VALUES (101, 'new');
\set VERBOSITY terse
UPDATE products SET name = 'x' WHERE false;
DELETE FROM products;
TRUNCATE products;
MERGE INTO products USING product p ON false WHEN NOT MATCHED THEN INSERT VALUES (p.id, p.name);
SET session_replication_role = replica;
DELETE FROM products;
RESET session_replication_role;
BEGIN;
CREATE TABLE parent (id bigint, name text);
ALTER TABLE products INHERIT parent;
UPDATE parent SET name = 'x';
ROLLBACK;

-- unpersist frees it until its next use.
SELECT bhj.unpersist('products');
TABLE listed;
SELECT bhj.value('products', 7, 'name', 'unknown');
TABLE listed;

-- Replacing keeps grants and views, may read the old rows, and can be rolled back.
CREATE VIEW names AS SELECT name FROM products WHERE id = 7;
GRANT SELECT ON products TO PUBLIC;
SELECT bhj.broadcast('products', 'SELECT id, upper(name) AS name FROM products WHERE id < 10;',
                     '{id}', replace => true);
SELECT bhj.value('products', 7, 'name', ''), name, has_table_privilege('public', 'products', 'SELECT')
FROM names;
BEGIN;
SELECT bhj.broadcast('products', $$SELECT 7::bigint AS id, 'first' AS name$$, '{id}', true);
SAVEPOINT s;
SELECT bhj.broadcast('products', $$SELECT 7::bigint AS id, 'second' AS name$$, '{id}', true);
SELECT bhj.value('products', 7, 'name', '');
ROLLBACK TO s;
SELECT bhj.value('products', 7, 'name', '');
ROLLBACK;
SELECT bhj.value('products', 7, 'name', '');
SELECT count(*) AS versions FROM bhj.cached_variables() WHERE relation = 'products'::regclass;

-- Columns and keys may change, unless a view needs them.
SELECT bhj.broadcast('products', 'SELECT id, price FROM product', '{id}', true);
SELECT bhj.broadcast('products', 'SELECT price, name, id FROM product', '{price, id}', true);
SELECT * FROM products WHERE id = 1;
SELECT bhj.value('products', ROW(0.5, 2), 'name', '');
TABLE listed;

-- A cursor keeps the contents that it started with.
BEGIN;
SELECT bhj.broadcast('letters', $$SELECT 1 AS k, 'old' AS v$$, '{k}');
DECLARE c CURSOR FOR SELECT bhj.value('letters', i / i, 'v', '') FROM generate_series(1, 2) i;
DECLARE unread CURSOR FOR SELECT bhj.value('letters', 1, 'v', '');
FETCH c;
SELECT bhj.broadcast('letters', $$SELECT 1 AS k, 'new' AS v$$, '{k}', true);
FETCH c;
FETCH unread;
SELECT bhj.value('letters', 1, 'v', '');
COMMIT;

-- No ALTER leaves a stale copy in use.
ALTER TABLE letters RENAME k TO key;
ALTER TABLE letters ALTER v TYPE text USING v || '!';
SELECT bhj.value('letters', 1, 'v', ''), keys FROM bhj.variables WHERE name = 'letters';
BEGIN;
ALTER TABLE letters ADD n int DEFAULT 1;
SELECT bhj.value('letters', 1, 'n', 0);
ALTER TABLE letters DROP n;
ALTER TABLE letters ADD n int DEFAULT 2;
SELECT bhj.value('letters', 1, 'n', 0);
ROLLBACK;
ALTER TABLE letters DISABLE TRIGGER USER;
UPDATE letters SET v = 'written';
SELECT bhj.value('letters', 1, 'v', '');
ALTER TABLE letters ENABLE TRIGGER USER;
SET session_replication_role = replica;
UPDATE letters SET v = 'replicated';
RESET session_replication_role;
SELECT bhj.value('letters', 1, 'v', '');
ALTER TABLE letters ENABLE ALWAYS TRIGGER bhj_read_only, ENABLE ALWAYS TRIGGER bhj_read_only_rows;
SELECT bhj.value('letters', 1, 'v', '');
CREATE TABLE child () INHERITS (letters);
INSERT INTO child VALUES (2, 'inherited');
SELECT bhj.value('letters', 2, 'v', '');
DROP TABLE child;

-- Names are written as in SQL.  Columns may also be given exactly.
CREATE SCHEMA "Other Schema";
SELECT bhj.broadcast(' "Other Schema" . Letters', $$VALUES (1, 'other') -- a comment$$,
                     '{COLUMN1}');
SELECT bhj.broadcast('"a;b"', $$SELECT 1 AS "Key One", 'odd' AS "x""y"$$, '{Key One}');
SELECT bhj.value('"Other Schema".LETTERS', 1, ' Column2', '') AS qualified,
       bhj.value('"a;b"', 1, 'x"y', '') AS exact, bhj.value('"a;b"', 1, '"x""y"', '') AS quoted;
SET search_path = "Other Schema", variables;
SELECT bhj.value('letters', 1, 'column2', '');
SET search_path = variables, public;
SELECT name FROM listed;

-- Bad input leaves nothing behind.
\set VERBOSITY default
SELECT bhj.broadcast('products', 'SELECT 1 AS k', '{k}');
SELECT bhj.broadcast('product', 'SELECT 1 AS k', '{k}', true);
SELECT bhj.broadcast('bad', 'SELECT 1 AS k', '{id}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k', '{}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k', '{k, NULL}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k', '{k, K}');
SELECT bhj.broadcast('bad', 'SELECT point(1, 2) AS k', '{k}');
SELECT bhj.broadcast('bad', 'SELECT ARRAY[json ''1''] AS k', '{k}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k, 2 AS k', '{k}');
SELECT bhj.broadcast('bad', '', '{k}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k; SELECT 2', '{k}');
SELECT bhj.broadcast('bad', 'DELETE FROM product RETURNING id', '{id}');
SELECT bhj.broadcast('bad', 'WITH d AS (DELETE FROM product RETURNING id) TABLE d', '{id}');
SELECT bhj.broadcast('bad', 'SELECT id INTO other FROM product', '{id}');
SELECT bhj.broadcast('bad', 'SELECT id FROM product FOR UPDATE', '{id}');
SELECT bhj.broadcast('bad', 'WITH p AS (SELECT id FROM product FOR SHARE) TABLE p', '{id}');
SELECT bhj.broadcast('bad', 'SELECT 1 AS k WHERE EXISTS (TABLE product FOR UPDATE)', '{k}');
SELECT bhj.broadcast('bad name', 'SELECT 1 AS k', '{k}');
SELECT bhj.broadcast('pg_temp.bad', 'SELECT 1 AS k', '{k}');
SELECT bhj.broadcast('bad', NULL, '{k}');
\set VERBOSITY terse
CREATE SEQUENCE counter;
SELECT bhj.broadcast('bad', $$SELECT nextval('counter') AS k$$, '{k}');
SELECT bhj.broadcast('bad', 'SELECT 1 / (i - 50) AS k FROM generate_series(1, 99) i', '{k}');
SELECT bhj.broadcast('', 'SELECT 1 AS k', '{k}');
SET bhj.max_broadcast_size = '64kB';
SELECT bhj.broadcast('bad', 'SELECT generate_series(1, 1e15::bigint) AS k', '{k}');
-- Only the index takes this one past the cap.
SELECT bhj.broadcast('bad', 'SELECT generate_series(1, 10000) * 100000 AS k', '{k}');
RESET bhj.max_broadcast_size;
SELECT bhj.unpersist('product');
SELECT bhj.destroy('product');
SELECT bhj.destroy('bad');
SELECT bhj.destroy(NULL);
SELECT count(*) FROM product;

-- Removing one frees its memory, however it is done.
SELECT bhj.destroy('products');
DROP VIEW names;
SELECT bhj.destroy('products');
SELECT bhj.value('products', 1, 'name', '');
SET client_min_messages = warning;
DROP SCHEMA variables, "Other Schema" CASCADE;
SELECT count(*) FROM bhj.cached_variables();
