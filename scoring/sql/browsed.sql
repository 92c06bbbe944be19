-- The rows of the question browser, each with its slot: see report/browser.py.
WITH numbered AS (SELECT position, row_number() OVER (ORDER BY position) - 1 AS place FROM questions)
SELECT (place // $step * $runs + run - 1) * $entries + entry AS slot, question_id,
       score, metric, if($by_recall, evidence_blame, blame) AS blame,
       judges_split AS split, context_tokens AS tokens,
       coalesce(evidence_recall, evidence_recall_estimate) AS recall,
       prediction, judge_reply, votes,
       stale_context AS stale, forgotten_context AS forgotten,
       nullif(concat_ws(': ', error_type, error_message), '') AS error,
       {ranks} AS ranks, tool_log AS calls
FROM rows JOIN numbered USING (position)
WHERE run <= $runs AND place % $step = 0
