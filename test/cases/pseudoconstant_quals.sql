-- a condition without any column of the joined tables is a one-time gate that a custom join can silently drop
-- setup
CREATE TABLE dim AS SELECT g AS k, g % 4 AS w FROM generate_series(1, 100) g;
CREATE TABLE fact AS SELECT g AS id, g % 130 AS k FROM generate_series(1, 20000) g;
CREATE TABLE gate AS SELECT false AS is_open;
CREATE FUNCTION stable_echo(b boolean) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$ BEGIN RETURN b; END $$;
ANALYZE dim, fact, gate;
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.k = f.k WHERE stable_echo(false);
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), sum(f.id) FROM fact f JOIN dim d ON d.k = f.k WHERE stable_echo(true);
-- query: optional (15 and 16 call no hook for a gated join)
SELECT f.id FROM fact f JOIN dim d ON d.k = f.k WHERE EXISTS (SELECT 1 FROM gate WHERE is_open);
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), count(d.k) FROM fact f LEFT JOIN dim d ON d.k = f.k AND stable_echo(false);
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), count(d.k) FROM fact f LEFT JOIN dim d ON d.k = f.k WHERE (SELECT is_open FROM gate);
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), count(s.k) FROM fact f LEFT JOIN (SELECT a.k FROM dim a JOIN dim b ON b.k = a.k + 1 WHERE stable_echo(NULL)) s ON s.k = f.k;
-- query: optional (15 and 16 call no hook for a gated join)
SELECT count(*), count(s.id) FROM (SELECT f.id, d.w FROM fact f JOIN dim d ON d.k = f.k WHERE stable_echo(false)) s RIGHT JOIN dim e ON e.k = s.w;
-- query: declined (full join)
SELECT count(*), count(s.id) FROM (SELECT * FROM fact WHERE stable_echo(false)) s FULL JOIN dim d ON d.k = s.k;
-- query: optional (15 and 16 call no hook for a gated join)
SELECT o.n, (SELECT count(*) FROM fact f JOIN dim d ON d.k = f.k WHERE o.n % 2 = 0) FROM generate_series(1, 4) o (n);
