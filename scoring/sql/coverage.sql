-- Questions are counted once, so that a repeated row cannot stand in for a missing one.
SELECT system, budget, run,
       (SELECT count(*) FROM questions) AS expected,
       count(DISTINCT position) FILTER (completed) AS completed,
       count(DISTINCT position) FILTER (completed AND score IS NOT NULL) AS scored,
       count(DISTINCT position) FILTER (completed AND error_type IS NOT NULL) AS failed,
       count(DISTINCT position) FILTER (completed AND score IS NULL) AS judge_failed
FROM figures JOIN expected USING (entry, run)
GROUP BY entry, system, budget, run
ORDER BY entry, run
