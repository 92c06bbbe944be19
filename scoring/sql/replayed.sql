-- The rows that `memtrial replay` steps through.
SELECT system, budget, run, question_id, question, reference, prediction, score,
       metric, judge_reply, votes, tool_log,
       blame, error_message, evidence, retrieve_seconds, {ranks} AS ranks
FROM rows WHERE completed ORDER BY entry, run, position
