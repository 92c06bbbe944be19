-- Each entry's figure on each row of a category. A score is that of `judge`, where it has voted.
SELECT system, budget, list(run) AS runs, list(position) AS positions, list(value) AS "values"
FROM (
    SELECT entry, run, position,
           CASE $metric WHEN 'score' THEN coalesce(votes[$judge], score)
                WHEN 'stale_context' THEN stale_context
                WHEN 'forgotten_context' THEN forgotten_context
                ELSE coalesce(evidence_recall, evidence_recall_estimate)
           END AS value
    FROM figures SEMI JOIN (FROM members WHERE category = $category) USING (position)
    WHERE completed AND value IS NOT NULL
      AND entry NOT IN (
          SELECT entry FROM unknowns
          WHERE category = $category AND metric IN ($metric, $metric || '_estimate')
      )
) JOIN expected USING (entry, run)
GROUP BY entry, system, budget
ORDER BY entry
