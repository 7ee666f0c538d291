-- Queries over star.sql.  Each starts with "-- GROUP/NAME".  Statements before the
-- last one are set-up and are not timed.

-- star/q1.1
SELECT sum(s.price::bigint * s.discount) FROM sales s JOIN calendar d USING (day_key)
WHERE d.year = 1993 AND s.discount BETWEEN 1 AND 3 AND s.quantity < 25;

-- star/q1.2
SELECT sum(s.price::bigint * s.discount) FROM sales s JOIN calendar d USING (day_key)
WHERE d.month_key = 199401 AND s.discount BETWEEN 4 AND 6 AND s.quantity BETWEEN 26 AND 35;

-- star/q2.1
SELECT d.year, p.brand, sum(s.revenue)
FROM sales s JOIN calendar d USING (day_key) JOIN part p USING (part_key) JOIN supplier u USING (supplier_key)
WHERE p.category = 'CATEGORY-01' AND u.region = 'REGION-1' GROUP BY 1, 2 ORDER BY 1, 2;

-- star/q2.3
SELECT d.year, p.brand, sum(s.revenue)
FROM sales s JOIN calendar d USING (day_key) JOIN part p USING (part_key) JOIN supplier u USING (supplier_key)
WHERE p.brand = 'BRAND-221' AND u.region = 'REGION-3' GROUP BY 1, 2 ORDER BY 1, 2;

-- star/q3.1
SELECT c.nation, u.nation, d.year, sum(s.revenue)
FROM sales s JOIN customer c USING (customer_key) JOIN supplier u USING (supplier_key) JOIN calendar d USING (day_key)
WHERE c.region = 'REGION-2' AND u.region = 'REGION-2' AND d.year BETWEEN 1992 AND 1997
GROUP BY 1, 2, 3 ORDER BY 3, 4 DESC;

-- star/q3.2
SELECT c.city, u.city, d.year, sum(s.revenue)
FROM sales s JOIN customer c USING (customer_key) JOIN supplier u USING (supplier_key) JOIN calendar d USING (day_key)
WHERE c.nation = 'NATION-7' AND u.nation = 'NATION-7' AND d.year BETWEEN 1992 AND 1997
GROUP BY 1, 2, 3 ORDER BY 3, 4 DESC;

-- star/q4.1
SELECT d.year, c.nation, sum(s.revenue - s.cost)
FROM sales s JOIN calendar d USING (day_key) JOIN customer c USING (customer_key)
     JOIN supplier u USING (supplier_key) JOIN part p USING (part_key)
WHERE c.region = 'REGION-1' AND u.region = 'REGION-1' AND p.maker IN ('MAKER-0', 'MAKER-1')
GROUP BY 1, 2 ORDER BY 1, 2;

-- star/q4.2
SELECT d.year, u.nation, p.category, sum(s.revenue - s.cost)
FROM sales s JOIN calendar d USING (day_key) JOIN customer c USING (customer_key)
     JOIN supplier u USING (supplier_key) JOIN part p USING (part_key)
WHERE c.region = 'REGION-1' AND u.region = 'REGION-1' AND d.year IN (1997, 1998)
  AND p.maker IN ('MAKER-0', 'MAKER-1')
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- star/rollup1
SELECT p.category, count(*), sum(s.revenue) FROM sales s JOIN part p USING (part_key) GROUP BY 1;

-- star/rollup4
SELECT d.year, c.region, u.region, p.maker, count(*), avg(s.quantity), max(s.price)
FROM sales s JOIN calendar d USING (day_key) JOIN customer c USING (customer_key)
     JOIN supplier u USING (supplier_key) JOIN part p USING (part_key)
GROUP BY 1, 2, 3, 4;

-- shape/text_key
SELECT p.maker, count(*), sum(e.amount) FROM event e JOIN part p USING (sku) GROUP BY 1;

-- shape/uuid_key
SELECT c.segment, count(*), max(e.at) FROM event e JOIN customer c USING (account) GROUP BY 1;

-- shape/sparse_key
SELECT v.os, count(*) FROM event e JOIN device v USING (device) GROUP BY 1;

-- shape/two_column_key
SELECT sum(r.percent) FROM sales s JOIN rebate r USING (supplier_key, quantity);

-- shape/duplicate_keys
SELECT t.tag, count(*) FROM sales s JOIN part_tag t USING (part_key) GROUP BY 1;

-- shape/left_join_nulls
SELECT u.region, count(*) FROM event e LEFT JOIN supplier u ON u.supplier_key = e.coupon GROUP BY 1;

-- shape/semi_join
SELECT count(*) FROM sales s WHERE EXISTS (SELECT FROM part_tag t WHERE t.part_key = s.part_key AND t.tag < 'TAG-2');

-- shape/anti_join
SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT FROM part p WHERE p.part_key = s.part_key AND p.size > 10);

-- shape/join_filter
SELECT count(*) FROM sales s JOIN part p ON p.part_key = s.part_key AND s.quantity > p.size;

-- shape/numeric_math
SELECT p.maker, sum(p.list_price * s.quantity) FROM sales s JOIN part p USING (part_key) GROUP BY 1;

-- shape/numeric_case
SELECT c.region, avg(e.amount), sum(CASE WHEN e.coupon IS NULL THEN e.amount ELSE e.amount * 0.9 END)
FROM event e JOIN customer c USING (account) WHERE e.amount BETWEEN 10 AND 900.50 GROUP BY 1;

-- rows/top_n
SELECT s.order_key, s.line, p.brand, s.revenue FROM sales s JOIN part p USING (part_key)
ORDER BY s.revenue DESC, s.order_key, s.line LIMIT 20;

-- rows/selective
SELECT s.order_key, s.line, s.ship_mode, p.sku, c.name
FROM sales s JOIN part p USING (part_key) JOIN customer c USING (customer_key)
WHERE p.category = 'CATEGORY-03' AND c.region = 'REGION-0';

-- rows/grouping_sets
SELECT d.year, u.region, sum(s.revenue) FROM sales s JOIN calendar d USING (day_key) JOIN supplier u USING (supplier_key)
WHERE d.year >= 1997 GROUP BY ROLLUP (1, 2);

-- rows/opaque_aggregate
SELECT c.region, bit_xor(hashtext(c.city || s.ship_mode)) FROM sales s JOIN customer c USING (customer_key) GROUP BY 1;

-- groups/each_part
SELECT p.part_key, p.sku, sum(s.quantity * p.list_price) FROM sales s JOIN part p USING (part_key)
GROUP BY p.part_key ORDER BY 3 DESC, 1 LIMIT 10;

-- groups/each_order
SELECT s.order_key, sum(s.revenue) FROM sales s JOIN calendar d USING (day_key) WHERE d.year >= 1995
GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10;

-- groups/count_distinct
SELECT u.nation, count(DISTINCT s.customer_key) FROM sales s JOIN supplier u USING (supplier_key) GROUP BY 1;

-- groups/select_distinct
SELECT DISTINCT c.nation, s.ship_mode FROM sales s JOIN customer c USING (customer_key);

-- groups/union_all
SELECT d.year, sum(u.amount)
FROM (SELECT day_key, revenue FROM sales WHERE tax < 4 UNION ALL SELECT day_key, -cost FROM sales WHERE tax = 8)
     u (day_key, amount)
JOIN calendar d USING (day_key) GROUP BY 1;

-- driver/temp_table
CREATE TEMP TABLE IF NOT EXISTS picked AS SELECT part_key, brand FROM part WHERE size <= 5;
ANALYZE picked;
SELECT k.brand, sum(s.revenue) FROM sales s JOIN picked k USING (part_key) GROUP BY 1;

-- driver/materialized_cte
WITH big AS MATERIALIZED (SELECT customer_key, nation FROM customer WHERE segment = 'SEGMENT-1')
SELECT b.nation, sum(s.revenue) FROM sales s JOIN big b USING (customer_key) GROUP BY 1;

-- driver/not_in
SELECT count(*) FROM sales s WHERE s.part_key NOT IN (SELECT part_key FROM part WHERE size > 25);

-- driver/partition_pruning
SELECT d.week, sum(e.amount) FROM event e JOIN calendar d USING (day) WHERE d.month_name = 'Mar1998' GROUP BY 1;

-- not_in/unhashable
-- against: SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.order_key = s.order_key AND status = 'STATUS-1')
SELECT count(*) FROM sales WHERE order_key NOT IN (SELECT order_key FROM orders WHERE status = 'STATUS-1');

-- not_in/partitioned
-- against: SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT 1 FROM orders o WHERE o.clerk = md5((s.order_key + 7)::text))
SELECT count(*) FROM sales WHERE md5((order_key + 7)::text) NOT IN (SELECT clerk FROM orders);

-- reuse/dimension_twice
SELECT a.maker, b.maker, count(*) FROM sales s JOIN part a ON a.part_key = s.part_key JOIN part b ON b.part_key = s.customer_key
GROUP BY 1, 2;

-- reuse/union_all
SELECT p.maker, sum(s.revenue) FROM sales s JOIN part p USING (part_key) WHERE s.discount < 2 GROUP BY 1
UNION ALL
SELECT p.maker, sum(s.cost) FROM sales s JOIN part p USING (part_key) WHERE s.discount > 8 GROUP BY 1;

-- guard/oversize_build
SELECT o.status, count(*), max(o.clerk) FROM sales s JOIN orders o USING (order_key) GROUP BY 1;

-- guard/underestimated_build
SELECT o.status, count(*), max(o.clerk) FROM sales s JOIN orders o USING (order_key)
WHERE o.picked AND o.packed AND o.shipped AND o.billed AND o.paid AND o.closed GROUP BY 1;

-- guard/early_limit
SELECT count(*) FROM (SELECT 1 FROM sales s JOIN part p USING (part_key) LIMIT 10) t;

-- guard/point_lookup
SELECT c.name, u.name FROM customer c JOIN supplier u USING (city) WHERE c.customer_key = 77;

-- guard/small_join
SELECT count(*) FROM supplier a JOIN supplier b USING (city) JOIN calendar d ON d.day_key = 19920100 + a.supplier_key;
