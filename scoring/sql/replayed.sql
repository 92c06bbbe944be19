-- The rows that `memtrial replay` steps through.
SELECT system, budget, run, group_id, question_id, rows.question, rows.reference, prediction, score,
       metric, blame, error_message, rows.evidence, retrieve_seconds, {ranks} AS ranks
FROM rows JOIN questions USING (question_id) WHERE completed ORDER BY entry, run, rows.position
