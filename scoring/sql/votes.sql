-- The rows that a judge has scored, with the score of each judge.
SELECT (system, budget, run, question_id) AS whose, prediction,
       if(cardinality(votes) > 0, votes, map([judge], [score])) AS votes
FROM rows WHERE judge IS NOT NULL AND score IS NOT NULL
ORDER BY entry, run, position
