-- InitPlan results must reach the workers, and a reused generic plan must not freeze parameters, stable values or table contents
-- setup
CREATE TABLE dim AS SELECT g AS k, g % 8 AS w FROM generate_series(1, 200) g;
CREATE TABLE fact AS SELECT g AS id, g % 260 AS k, g % 100 AS v, date '2021-03-01' + g % 10 AS day FROM generate_series(1, 30000) g;
ANALYZE dim, fact;
CREATE FUNCTION reuse_plan() RETURNS TABLE (step int, n bigint, s bigint) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET timezone = 'UTC' AS $$
BEGIN
  IF EXISTS (SELECT 1 FROM pg_prepared_statements WHERE name = 'reused') THEN
    EXECUTE 'DEALLOCATE reused';
  END IF;
  EXECUTE 'PREPARE reused (int, int[]) AS SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.k = f.k WHERE f.v > $1 AND d.w = ANY ($2) AND f.day >= timestamptz ''2021-03-05 00:00+00''';
  BEGIN
    FOR i IN 1..8 LOOP
      step := i;
      IF i = 5 THEN PERFORM set_config('timezone', 'XXX-9', true); END IF;
      IF i = 7 THEN UPDATE dim SET k = k + 30; END IF;
      EXECUTE format('EXECUTE reused (%L, %L)', nullif(i * 10, 30), ARRAY[i % 8, 2]) INTO n, s;
      RETURN NEXT;
    END LOOP;
    RAISE EXCEPTION 'undo';
  EXCEPTION WHEN raise_exception THEN NULL;
  END;
  EXECUTE 'DEALLOCATE reused';
END $$;
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET parallel_leader_participation = off;
-- query
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.k = f.k WHERE f.v > (SELECT max(w) * 10 FROM dim);
-- query
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.k + (SELECT max(w) FROM dim) = f.k;
-- query
SELECT d.w, sum(f.v * (SELECT max(w) FROM dim)) FROM fact f JOIN dim d ON d.k = f.k GROUP BY d.w;
-- query
SELECT count(*) FROM fact f JOIN dim d ON d.k = f.k WHERE f.v <> (SELECT w FROM dim WHERE k < 0);
-- query
SELECT * FROM reuse_plan();
