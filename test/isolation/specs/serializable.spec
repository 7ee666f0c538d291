# Write skew through either side of a join is caught, as it is with a stock join.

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

session a
setup { SET bhj.force = on; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_stock { SET LOCAL bhj.enable = off; }
step a_read { SELECT sum(v), uses_bhj('SELECT sum(v) FROM fact JOIN dim USING (k)') FROM fact JOIN dim USING (k); }
step a_write_fact { INSERT INTO fact VALUES (401, 1); }
step a_write_dim { UPDATE dim SET v = 0 WHERE k = 1; }
step a_commit { COMMIT; }

session b
setup { SET bhj.force = on; BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_stock { SET LOCAL bhj.enable = off; }
step b_parallel { SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0; SET LOCAL min_parallel_table_scan_size = 0; SET LOCAL parallel_leader_participation = off; }
step b_read { SELECT sum(v) FROM fact JOIN dim USING (k); }
step b_write_fact { INSERT INTO fact VALUES (402, 2); }
step b_write_dim { INSERT INTO dim VALUES (0, 5); }
step b_commit { COMMIT; }

permutation a_stock b_stock a_read b_read a_write_fact b_write_dim a_commit b_commit
permutation a_read b_read a_write_fact b_write_dim a_commit b_commit
permutation b_parallel a_read b_read a_write_dim b_write_fact a_commit b_commit

# The conflict is found while reading a page that the other has changed.
permutation a_write_fact b_write_fact a_read b_read a_commit b_commit

# With one writer there is no anomaly.
permutation a_read b_read a_write_dim a_commit b_commit
