# A join sees its own snapshot on both sides, and a row that is being updated is checked again.

setup
{
  CREATE TABLE dim AS SELECT g AS k, g * 10 AS v FROM generate_series(1, 3) g;
  CREATE TABLE fact AS SELECT g AS id, g % 4 AS k FROM generate_series(1, 400) g;
  ANALYZE dim, fact;
  CREATE FUNCTION uses_bhj(query text) RETURNS boolean LANGUAGE plpgsql AS $$
  DECLARE
    plan text;
  BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    RETURN plan LIKE '%BroadcastHashJoin%';
  END $$;
}
teardown { DROP TABLE dim, fact; DROP FUNCTION uses_bhj; }

session reader
setup { SET bhj.force = on; PREPARE total AS SELECT count(*), sum(v) FROM fact JOIN dim USING (k); }
step committed { BEGIN ISOLATION LEVEL READ COMMITTED; SELECT uses_bhj('EXECUTE total'); }
step repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT uses_bhj('EXECUTE total'); }
step total { EXECUTE total; }
step open { DECLARE c CURSOR FOR SELECT v FROM fact JOIN dim USING (k); FETCH c; }
step rest { MOVE 296 c; FETCH ALL c; }
step update_join { UPDATE dim SET v = v + id FROM fact WHERE fact.k = dim.k AND id < 4 AND v < 25 RETURNING dim.*; }
step update_subquery { UPDATE dim SET v = v + (SELECT sum(v) FROM fact JOIN dim d USING (k) WHERE d.k = dim.k) WHERE k = 1 RETURNING *; }
step lock_join { SELECT id, v FROM fact JOIN dim USING (k) WHERE id < 4 AND v < 25 ORDER BY id FOR UPDATE OF dim; }
teardown { COMMIT; DEALLOCATE total; }

session writer
step write { BEGIN; UPDATE dim SET v = v + 7; DELETE FROM fact WHERE id > 200; }
step commit { COMMIT; }
step vacuum { VACUUM fact; }

permutation committed total write total commit total
permutation repeatable total write commit vacuum total
permutation committed open write commit vacuum rest
permutation committed write update_join commit
permutation committed write update_subquery commit
permutation committed write lock_join commit
