-- The rows without their text, read once for all the other queries.
CREATE OR REPLACE TEMP TABLE facts AS
SELECT entry, run, position, completed, retrieved, error_type, error_message, metric, reader, blame,
       score, COLUMNS('^({metrics})$'), evidence_recall, evidence_recall_estimate, session_recall,
       evidence_overlap, context_tokens, memories, memories_returned,
       retrieve_seconds, reader_seconds, retried, prompt_cut, reply_cut,
       hash(position, prediction) AS answer_hash
FROM rows;

-- The questions that each category is scored on. A category's mean is that of its strata's means.
CREATE OR REPLACE TEMP TABLE members AS
WITH kept AS (FROM questions WHERE question_id NOT IN (FROM errata))
SELECT position, conversation_id, 'overall' AS category, '' AS stratum FROM kept
UNION ALL
SELECT position, conversation_id, 'non_adversarial', '' FROM kept
WHERE NOT unanswerable AND category != 'adversarial'
UNION ALL
SELECT position, conversation_id, 'task_averaged', category FROM kept WHERE getvariable('longmemeval')
UNION ALL
SELECT position, conversation_id, 'abstention', '' FROM kept
WHERE getvariable('longmemeval') AND unanswerable
UNION ALL
-- A user's category may bear the name of a roll-up.
SELECT position, conversation_id,
       category || if(category IN ('overall', 'non_adversarial'), ' (category)', ''), ''
FROM kept;
