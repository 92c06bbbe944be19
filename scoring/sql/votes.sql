-- The rows that a judge has scored. `votes` is empty unless there is a panel.
SELECT system, budget, run, question_id, prediction, judge, score, votes
FROM rows WHERE judge IS NOT NULL AND score IS NOT NULL
ORDER BY entry, run, position
