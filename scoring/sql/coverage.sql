SELECT system, budget, run,
       (SELECT count(*) FROM questions) AS expected,
       count(*) FILTER (completed) AS completed,
       count(score) FILTER (completed) AS scored,
       count(error_type) FILTER (completed) AS failed,
       count(*) FILTER (completed AND score IS NULL) AS judge_failed
FROM facts JOIN expected USING (entry, run)
GROUP BY entry, system, budget, run
ORDER BY entry, run
