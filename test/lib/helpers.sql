-- Functions for the pg_regress tests; sql/setup.sql loads them.

-- Force bhj, in 'serial', 'parallel' or 'no leader' plans, for the rest of the connection.
CREATE PROCEDURE force_bhj(mode text DEFAULT 'serial') LANGUAGE plpgsql AS $$
BEGIN
    ASSERT mode IN ('serial', 'parallel', 'no leader'), 'unknown mode';
    SET bhj.force = on;
    SET parallel_setup_cost = 0;
    SET parallel_tuple_cost = 0;
    SET min_parallel_table_scan_size = 0;
    PERFORM set_config('max_parallel_workers_per_gather',
                       CASE mode WHEN 'serial' THEN '0' ELSE '3' END, false);
    PERFORM set_config('parallel_leader_participation', (mode <> 'no leader')::text, false);
END $$;

-- The nodes of one kind ('BroadcastExchange', 'Hash Join', ...), parents first.
CREATE FUNCTION plan_nodes(query text, node text, run boolean DEFAULT true)
RETURNS SETOF jsonb LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb;
BEGIN
    EXECUTE format('EXPLAIN (ANALYZE %s, FORMAT JSON) %s', run::text, query) INTO plan;
    RETURN QUERY SELECT jsonb_path_query(
        plan, 'strict $.** ? (@."Node Type" == $node || @."Custom Plan Provider" == $node)',
        jsonb_build_object('node', node));
END $$;

-- One key of each such node, after running the query.
CREATE FUNCTION plan_property(query text, node text, key text) RETURNS SETOF text
LANGUAGE sql AS $$ SELECT n ->> key FROM public.plan_nodes(query, node) n $$;

-- Is such a node planned?  The query is not run.
CREATE FUNCTION plan_has(query text, node text DEFAULT 'BroadcastHashJoin') RETURNS boolean
LANGUAGE sql AS $$ SELECT EXISTS (SELECT FROM public.plan_nodes(query, node, false)) $$;

-- EXPLAIN's text with each number masked, and without lines that depend on the version.
CREATE FUNCTION explain_masked(query text, options text DEFAULT 'COSTS OFF') RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    line text;
BEGIN
    FOR line IN EXECUTE format('EXPLAIN (%s) %s', options, query) LOOP
        CONTINUE WHEN line ~ '^\s*(Buffers|Planning|Disabled|Index Searches|Storage):';
        RETURN NEXT regexp_replace(line, '\m\d+(\.\d+)?', 'N', 'g');
    END LOOP;
END $$;

-- True, or an error if the rows are not those of bhj.enable = off or if the node did not run.
-- With a NULL node only the rows are compared.
CREATE FUNCTION same_as_stock(query text, node text DEFAULT 'BroadcastHashJoin',
                              ordered boolean DEFAULT false)
RETURNS boolean LANGUAGE plpgsql SET bhj.enable = off AS $$
DECLARE
    -- MATERIALIZED keeps the query's own plan, parallel workers included.
    wrapped text := format(
        E'WITH all_rows AS MATERIALIZED (%s\n) SELECT array_agg(all_rows::text %s) FROM all_rows',
        rtrim(query, E'; \n'),
        CASE WHEN NOT ordered THEN 'ORDER BY all_rows::text COLLATE "C"' END);
    stock text[];
    got text[];
BEGIN
    EXECUTE wrapped INTO stock;
    SET LOCAL bhj.enable = on;
    EXECUTE wrapped INTO got;
    IF stock IS DISTINCT FROM got THEN
        RAISE 'rows differ from stock' USING DETAIL = format(
            'Only stock: %s. Only bhj: %s.',
            ARRAY(SELECT unnest(stock) EXCEPT ALL SELECT unnest(got) LIMIT 5),
            ARRAY(SELECT unnest(got) EXCEPT ALL SELECT unnest(stock) LIMIT 5));
    END IF;
    IF node IS NOT NULL AND NOT EXISTS (
        SELECT FROM public.plan_property(wrapped, node, 'Actual Loops') n WHERE n::numeric > 0)
    THEN
        RAISE 'no % ran', node;
    END IF;
    RETURN true;
END $$;

-- The planned joins, sorted: the method, and for a broadcast the aliases on its build side.
CREATE FUNCTION plan_joins(query text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    RETURN (SELECT string_agg(label, ', ' ORDER BY label COLLATE "C") FROM (
        SELECT n #>> '{}' FROM jsonb_path_query(
            plan, 'strict $.**."Node Type" ? (@ like_regex " Join$|^Nested Loop$")') n
        UNION ALL
        SELECT format('broadcast(%s)', (
            SELECT string_agg(a #>> '{}', ' ' ORDER BY a #>> '{}' COLLATE "C")
            FROM jsonb_path_query(n, 'strict $.**."Alias"') a))
        FROM jsonb_path_query(
            plan, 'strict $.** ? (@."Custom Plan Provider" == "BroadcastExchange")') n) j (label));
END $$;
