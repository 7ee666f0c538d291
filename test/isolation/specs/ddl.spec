# DDL waits for a join in progress, and a cached plan follows what DDL did meanwhile.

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
step total { EXECUTE total; }
step planned { SELECT uses_bhj('EXECUTE total'); }
step open { BEGIN; DECLARE c CURSOR FOR SELECT v FROM fact JOIN dim USING (k); FETCH c; }
step rest { MOVE 296 c; FETCH ALL c; COMMIT; }
teardown { DEALLOCATE total; }

session owner
setup { BEGIN; }
step retype { ALTER TABLE fact ALTER k TYPE numeric, DROP id; }
step replace_column { ALTER TABLE dim DROP v, ADD v int DEFAULT 2; }
step truncate { TRUNCATE dim; }
step commit { COMMIT; }

permutation total retype commit total planned
permutation total replace_column total commit planned
permutation open truncate rest commit total
