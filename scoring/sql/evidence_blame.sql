-- Why evidence did not reach the reader, on the rows that make up the ranked recall.
SELECT system, budget, count(*) AS rows, coalesce(histogram(evidence_blame), MAP {}) AS causes
FROM figures SEMI JOIN (FROM members WHERE category = $category) USING (position)
JOIN expected USING (entry, run)
WHERE completed AND coalesce(evidence_recall, evidence_recall_estimate) IS NOT NULL
GROUP BY entry, system, budget
ORDER BY entry
