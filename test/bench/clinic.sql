-- An application's tables rather than a warehouse's: wide rows, text and NULLs before the keys,
-- skewed keys, a column added later, and pages that were updated since the last VACUUM.
-- psql -v rows=6000000 -f clinic.sql  (visit gets a third of that number).
\set ON_ERROR_STOP on
SET client_min_messages = warning;
DROP SCHEMA IF EXISTS clinic CASCADE;
CREATE SCHEMA clinic;
SET search_path = clinic;

-- A number in [0, 1), independent for each stream.
CREATE FUNCTION draw(i bigint, stream int) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (hashint8extended(i, stream) & 1099511627775) / 1099511627776.0::float8;

SELECT :rows / 3 AS visits, :rows / 50 AS patients \gset

CREATE TABLE patient AS
SELECT md5('n' || i) AS full_name, (i * 7919)::bigint AS patient_id,
       CASE WHEN draw(i, 1) < 0.9 THEN 'Insurer ' || (draw(i, 2) ^ 2 * 30)::int END AS insurer,
       date '1930-01-01' + (draw(i, 3) * 33000)::int AS born, draw(i, 4) < 0.2 AS smoker
FROM generate_series(1, :patients) i;

CREATE TABLE doctor AS
SELECT i AS doctor_id, ('Specialty ' || i % 24)::varchar(40) AS specialty,
       ('W' || i % 9)::char(6) AS ward, (40 + draw(i, 5) * 200)::numeric(8, 2) AS rate
FROM generate_series(0, 3000) i;

CREATE TABLE diagnosis AS
SELECT (chr(65 + i % 26) || lpad(i::text, 4, '0'))::varchar(8) AS code,
       'Chapter ' || i % 22 AS chapter, i % 5 = 0 AS chronic
FROM generate_series(0, 9000) i;

CREATE TABLE visit WITH (fillfactor = 90, autovacuum_enabled = false) AS
SELECT md5(i::text)::uuid AS visit_id, 'REF-' || i AS reference,
       CASE WHEN draw(i, 6) < 0.6 THEN repeat('note ', 1 + (draw(i, 7) * 50)::int) END AS notes,
       CASE WHEN draw(i, 8) < 0.3 THEN md5('r' || i) END AS referral,
       (ARRAY['booked', 'seen', 'billed', 'paid', 'void'])[1 + (draw(i, 9) ^ 2 * 4)::int] AS status,
       (1 + floor(draw(i, 10) ^ 3 * :patients))::bigint * 7919 AS patient_id,
       CASE WHEN draw(i, 11) < 0.95 THEN (draw(i, 12) ^ 4 * 3000)::int END AS doctor_id,
       (chr(65 + d % 26) || lpad(d::text, 4, '0'))::varchar(8) AS code,
       timestamp '2022-01-01' + draw(i, 14) * interval '1095 days' AS seen_at,
       (5 + draw(i, 15) * 55)::smallint AS minutes,
       CASE WHEN draw(i, 16) < 0.8 THEN (draw(i, 17) * 900)::numeric(10, 2) END AS fee,
       (draw(i, 18) * 40 + 50)::float8 AS weight, md5('a' || i) || md5('b' || i) AS signature
FROM generate_series(1::bigint, :visits) i, LATERAL (SELECT (draw(i, 13) ^ 3 * 9000)::int) c (d);

ALTER TABLE patient ADD PRIMARY KEY (patient_id);
ALTER TABLE doctor ADD PRIMARY KEY (doctor_id);
ALTER TABLE diagnosis ADD PRIMARY KEY (code);
VACUUM patient, doctor, diagnosis, visit;

ALTER TABLE visit ADD COLUMN copay int DEFAULT 15;
UPDATE visit SET status = 'paid', copay = 20 WHERE minutes % 10 = 3;
DELETE FROM visit WHERE status = 'void' AND minutes < 20;
ANALYZE patient, doctor, diagnosis, visit;
