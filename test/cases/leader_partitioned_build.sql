-- A filtered, partitioned build side that only the leader may read.
CREATE TABLE f AS SELECT g AS id, g % 100 AS k FROM generate_series(1, 40000) g;
CREATE TABLE d (k int, v int) PARTITION BY RANGE (k);
CREATE TABLE d1 PARTITION OF d FOR VALUES FROM (0) TO (50);
CREATE TABLE d2 PARTITION OF d DEFAULT;
INSERT INTO d SELECT g, g % 7 FROM generate_series(0, 99) g;
CREATE FUNCTION restricted(int) RETURNS int STABLE PARALLEL RESTRICTED LANGUAGE plpgsql
    AS $$ BEGIN RETURN $1; END $$;
ANALYZE f, d;

-- query
SELECT count(*), sum(v) FROM f JOIN d USING (k) WHERE restricted(v) > 2;

-- query
SELECT count(*), sum(v) FROM f JOIN d USING (k) WHERE d.k < restricted(30);
