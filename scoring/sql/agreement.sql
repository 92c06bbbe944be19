-- Blame asks one thing of the estimate: whether all of the evidence was delivered. Empty contexts
-- are left out, because agreeing on those is no achievement.
SELECT count(*) AS rows,
       avg(((evidence_overlap >= 1) = (evidence_recall >= 1))::INT) AS same,
       avg(evidence_recall) AS exact_mean,
       avg(evidence_overlap) AS estimate_mean
FROM figures JOIN expected USING (entry, run)
WHERE evidence_recall IS NOT NULL AND evidence_overlap IS NOT NULL AND error_type IS NULL
  AND context_tokens > 0 AND budget IS NOT NULL
HAVING count(*) > 0
