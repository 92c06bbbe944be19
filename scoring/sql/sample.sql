SELECT system, budget, list(run) AS runs, list(position) AS positions, list(value) AS "values"
FROM (
    SELECT entry, run, position,
           if($metric = 'score', score, coalesce(evidence_recall, evidence_recall_estimate)) AS value
    FROM figures SEMI JOIN (FROM members WHERE category = $category) USING (position)
    WHERE completed AND value IS NOT NULL
      AND entry NOT IN (
          SELECT entry FROM unknowns WHERE category = $category AND metric = $metric || '_estimate'
      )
) JOIN expected USING (entry, run)
GROUP BY entry, system, budget
ORDER BY entry
