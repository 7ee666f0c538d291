-- a join under FOR UPDATE, UPDATE, DELETE or MERGE must carry row identity columns (the half of the EvalPlanQual trap that one connection can show)
-- setup
CREATE TABLE dim AS SELECT g AS k, g % 9 AS w FROM generate_series(1, 100) g;
CREATE TABLE fact AS SELECT g AS id, g % 140 AS k, 0 AS mark FROM generate_series(1, 5000) g;
ANALYZE dim, fact;
CREATE FUNCTION try_and_undo(stmt text, OUT touched bigint, OUT remaining bigint, OUT total bigint) LANGUAGE plpgsql AS $$
BEGIN
  BEGIN
    EXECUTE stmt;
    GET DIAGNOSTICS touched = ROW_COUNT;
    EXECUTE 'SELECT count(*), sum(id::bigint * (mark + 1))::bigint FROM fact' INTO remaining, total;
    RAISE EXCEPTION 'undo';
  EXCEPTION WHEN raise_exception THEN NULL;
  END;
END $$;
-- query: declined (row marks)
SELECT f.id, d.w FROM fact f JOIN dim d ON d.k = f.k WHERE d.w < 2 FOR UPDATE;
-- query: declined (row marks)
SELECT f.id, d.w FROM fact f LEFT JOIN (SELECT k, max(w) AS w FROM dim GROUP BY k) d ON d.k = f.k WHERE f.id <= 1500 FOR SHARE OF f;
-- query: declined (EvalPlanQual)
SELECT * FROM try_and_undo('UPDATE fact f SET mark = f.mark + d.w, k = f.k + 1 FROM dim d WHERE d.k = f.k');
-- query: declined (EvalPlanQual)
SELECT * FROM try_and_undo('DELETE FROM fact f WHERE EXISTS (SELECT 1 FROM dim d WHERE d.k = f.k AND d.w > 4)');
-- query: declined (EvalPlanQual)
SELECT * FROM try_and_undo('MERGE INTO fact f USING (SELECT k + 60 AS k, w FROM dim) d ON d.k = f.k WHEN MATCHED AND d.w = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET mark = d.w WHEN NOT MATCHED THEN INSERT VALUES (-d.k, d.k, d.w)');
-- query
SELECT * FROM try_and_undo('INSERT INTO fact SELECT f.id + 5000, f.k, d.w FROM fact f JOIN dim d ON d.k = f.k');
