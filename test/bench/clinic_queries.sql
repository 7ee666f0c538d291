-- Queries over clinic.sql, in the form of star_queries.sql.

-- clinic/fees_by_specialty
SELECT d.specialty, count(*), sum(v.fee) FROM visit v JOIN doctor d USING (doctor_id) GROUP BY 1;

-- clinic/smokers
SELECT p.insurer, count(*), avg(v.weight)::numeric(8, 3) FROM visit v JOIN patient p USING (patient_id)
WHERE p.smoker AND v.seen_at >= '2023-01-01' GROUP BY 1;

-- clinic/three_dimensions
SELECT d.ward, g.chapter, sum(v.minutes * d.rate), sum(v.copay)
FROM visit v JOIN doctor d USING (doctor_id) JOIN diagnosis g USING (code) JOIN patient p USING (patient_id)
WHERE g.chronic AND p.born < '1970-01-01' GROUP BY 1, 2;

-- clinic/by_status
SELECT v.status, d.ward, count(*), count(*) FILTER (WHERE v.referral IS NOT NULL), max(v.seen_at)
FROM visit v LEFT JOIN doctor d USING (doctor_id) GROUP BY 1, 2;

-- clinic/by_birth_year
SELECT extract(year FROM p.born), count(*), sum(coalesce(v.fee, 0) - v.copay)
FROM visit v JOIN patient p USING (patient_id) WHERE v.status IN ('billed', 'paid') GROUP BY 1;

-- clinic/by_month
SELECT date_trunc('month', v.seen_at), g.chapter, count(*) FROM visit v JOIN diagnosis g USING (code) GROUP BY 1, 2;

-- clinic/uninsured
SELECT count(*), sum(v.fee) FROM visit v
WHERE NOT EXISTS (SELECT FROM patient p WHERE p.patient_id = v.patient_id AND p.insurer IS NOT NULL);

-- clinic/top_patients
SELECT p.full_name, sum(v.fee) FROM visit v JOIN patient p USING (patient_id)
WHERE v.fee IS NOT NULL GROUP BY p.patient_id ORDER BY 2 DESC, 1 LIMIT 10;

-- clinic/worklist
SELECT v.reference, v.notes, d.specialty FROM visit v JOIN doctor d USING (doctor_id)
WHERE d.specialty = 'Specialty 7' AND v.notes LIKE 'note note%' AND v.minutes > 50;
