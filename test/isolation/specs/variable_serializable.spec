# A read through the cache conflicts with a replacement, as a scan does.

setup
{
    CREATE TABLE t (n int);
    SELECT bhj.broadcast('v', 'SELECT 1 AS k, -1::bigint AS n', ARRAY['k']);
}
teardown { DROP TABLE t, v; }

session a
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step read { INSERT INTO t VALUES (bhj.value('v', 1, 'n', 0::bigint)); }
step commit_a { COMMIT; }

session b
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step replace { SELECT bhj.broadcast('v', 'SELECT 1 AS k, count(*) AS n FROM t', ARRAY['k'], true); }
step commit_b { COMMIT; }

permutation read replace commit_a commit_b
permutation replace read commit_b commit_a
