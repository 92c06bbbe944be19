-- Each row that lacks a verdict or an answer, or was finished in another way.
SELECT system, budget, question_id, error_message,
       if(map_contains(votes, $fallback), $fallback, judge) AS judge,
       CASE WHEN metric = 'user_verdict' THEN 'own'
            WHEN error_type = 'answer_failed' THEN 'unanswered'
            WHEN score IS NULL THEN 'unjudged'
            WHEN rows.judge != $judge OR map_contains(votes, $fallback) THEN 'fallback'
       END AS kind
FROM rows WHERE completed AND kind IS NOT NULL
ORDER BY entry, position, run
