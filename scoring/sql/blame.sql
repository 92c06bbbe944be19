-- Why rows scored below one half or, with `of_evidence`, why the rows of the ranked recall lacked
-- some of their evidence. Every one of the `causes` is a key.
WITH counted AS (
    SELECT entry, if($of_evidence, evidence_blame, blame) AS cause
    FROM figures
    WHERE completed AND if(
        $of_evidence,
        coalesce(evidence_recall, evidence_recall_estimate) IS NOT NULL
            AND position IN (SELECT position FROM members WHERE category = $category),
        score IS NOT NULL
    )
), totals AS (
    SELECT entry, count(*) AS rows, count(cause) AS wrong, histogram(cause) AS found
    FROM counted GROUP BY entry
)
SELECT system, budget, rows, wrong, rewrites AS estimate,
       map($causes, [coalesce(found[cause], 0) FOR cause IN $causes]) AS causes
FROM totals JOIN (FROM expected WHERE run = 1) USING (entry) JOIN systems USING (system)
ORDER BY entry
