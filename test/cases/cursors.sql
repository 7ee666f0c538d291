-- a cursor can be read backwards, rewound or left paused while its table changes, and must keep returning its own snapshot
-- setup
CREATE TABLE dim AS SELECT g AS k, g % 5 AS w FROM generate_series(1, 50) g;
CREATE TABLE fact AS SELECT g AS id, g % 64 AS k, 'row' || g AS note FROM generate_series(1, 5000) g;
ANALYZE dim, fact;
SET cursor_tuple_fraction = 1;
CREATE FUNCTION both_ways() RETURNS TABLE (pass text, n int, s bigint) LANGUAGE plpgsql AS $$
DECLARE
  c refcursor;
  x bigint;
BEGIN
  OPEN c SCROLL FOR EXECUTE 'SELECT f.id * 10 + d.w FROM fact f JOIN dim d ON d.k = f.k';
  FOREACH pass IN ARRAY ARRAY['forward', 'backward', 'rewound'] LOOP
    n := 0;
    s := 0;
    IF pass = 'rewound' THEN
      MOVE FORWARD 700 FROM c;
      MOVE ABSOLUTE 0 FROM c;
    END IF;
    LOOP
      IF pass = 'backward' THEN FETCH PRIOR FROM c INTO x; ELSE FETCH NEXT FROM c INTO x; END IF;
      EXIT WHEN NOT FOUND;
      n := n + 1;
      s := s + x;
    END LOOP;
    RETURN NEXT;
  END LOOP;
  CLOSE c;
END $$;
CREATE FUNCTION paused(after_rows int, OUT n int, OUT s bigint) LANGUAGE plpgsql AS $$
DECLARE
  c refcursor;
  x bigint;
  t text;
BEGIN
  n := 0;
  s := 0;
  BEGIN
    OPEN c NO SCROLL FOR EXECUTE 'SELECT f.id * 10 + d.w, f.note FROM fact f JOIN dim d ON d.k = f.k';
    LOOP
      IF n = after_rows THEN
        UPDATE fact SET note = 'rewritten', k = 1;
        DELETE FROM dim WHERE k > 10;
      END IF;
      FETCH c INTO x, t;
      EXIT WHEN NOT FOUND;
      n := n + 1;
      s := s + x + length(t);
    END LOOP;
    CLOSE c;
    RAISE EXCEPTION 'undo';
  EXCEPTION WHEN raise_exception THEN NULL;
  END;
END $$;
CREATE FUNCTION steps_back(query text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  c refcursor;
  x bigint;
BEGIN
  OPEN c FOR EXECUTE query;
  MOVE FORWARD 4 FROM c;
  FETCH PRIOR FROM c INTO x;
  CLOSE c;
  RETURN x;
END $$;
CREATE FUNCTION delete_current(query text, OUT deleted int) LANGUAGE plpgsql AS $$
DECLARE
  c refcursor;
BEGIN
  OPEN c NO SCROLL FOR EXECUTE query;
  MOVE FORWARD 4 FROM c;
  DELETE FROM fact WHERE CURRENT OF c RETURNING id INTO deleted;
  RAISE EXCEPTION 'undo';
EXCEPTION WHEN raise_exception THEN NULL;
END $$;
-- query
SELECT steps_back('SELECT count(*) FROM fact JOIN dim USING (k) GROUP BY w ORDER BY w');
-- query: declined (WHERE CURRENT OF needs a scan)
SELECT steps_back('SELECT id FROM fact WHERE k NOT IN (SELECT k FROM dim)');
-- query: declined (WHERE CURRENT OF needs a scan)
SELECT delete_current('SELECT id FROM fact WHERE k NOT IN (SELECT k FROM dim) LIMIT 9');
-- query
SELECT steps_back('SELECT id FROM fact WHERE k NOT IN (SELECT k FROM dim) ORDER BY id');
-- query: optional (a scrollable cursor needs a Materialize above the join)
SELECT * FROM both_ways();
-- query
SELECT * FROM paused(0);
-- query
SELECT * FROM paused(37);
