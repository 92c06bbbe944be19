-- Each row that lacks a verdict or an answer, or was finished in another way.
SELECT system, budget, question_id, judge, error_message,
       CASE WHEN metric = 'user_verdict' THEN 'own'
            WHEN error_type = 'answer_failed' THEN 'unanswered'
            WHEN score IS NULL THEN 'unjudged'
            WHEN judge != $judge THEN 'fallback'
       END AS kind
FROM rows WHERE completed AND kind IS NOT NULL
ORDER BY entry, position, run
