-- The rows without their text, read once for all the other queries.
CREATE OR REPLACE TEMP TABLE figures AS
SELECT entry, run, position, completed, retrieved, error_type, error_message, metric, reader, blame,
       score, COLUMNS('^({metrics})$'), evidence_recall, evidence_recall_estimate, session_recall,
       evidence_overlap, context_tokens, memories, memories_returned,
       retrieve_seconds, reader_seconds, retried, prompt_cut, reply_cut,
       hash(position, prediction) AS answer_hash
FROM rows;

-- The questions that each category is scored on. A category's mean is that of its strata's means.
CREATE OR REPLACE TEMP TABLE members AS
SELECT position, cluster, roll_ups.name AS category, stratum, place
FROM (SELECT *, dense_rank() OVER (ORDER BY conversation_id) - 1 AS cluster FROM questions)
JOIN roll_ups USING (category, unanswerable)
WHERE question_id NOT IN (FROM errata);
