-- A grader's further figure. A system's failure has 0 of it, in a trial that has it at all.
CREATE OR REPLACE TEMP MACRO graded(figure, metric, known) AS
    if(metric = 'system_failed' AND known > 0, 0, figure);

-- The rows without their text, read once for all the other queries. An unknown share counts as 0,
-- because the rows that are left would be those where the evidence was found. See `unknowns`.
CREATE OR REPLACE TEMP TABLE figures AS
SELECT entry, run, position, completed, retrieved, error_type, error_message, metric, reader, blame,
       score, COLUMNS('^({metrics})$'), evidence_recall, evidence_hit, evidence_all, evidence_blame,
       {figure_columns},
       evidence_unknown, if(evidence_unknown, 0, COLUMNS('^evidence_.*_estimate$')),
       session_recall IS NULL
           AND (evidence_unknown OR coalesce(evidence_recall, evidence_recall_estimate) IS NOT NULL)
           AS session_unknown,
       if(session_unknown, 0, session_recall) AS session_recall,
       -- For these two, lower is better, so a row that failed or is unknown counts as 1.
       has_superseded AND stale_context IS NULL AS stale_unknown,
       has_forgotten AND forgotten_context IS NULL AS forgotten_unknown,
       if(stale_unknown, 1, stale_context) AS stale_context,
       if(forgotten_unknown, 1, forgotten_context) AS forgotten_context,
       evidence_overlap, context_tokens, memories, memories_returned,
       retrieve_seconds, reader_seconds, retried, prompt_cut, reply_cut, votes,
       hash(position, prediction) AS answer_hash
FROM rows JOIN (
    SELECT position, len(superseded) > 0 AS has_superseded, len(forgotten) > 0 AS has_forgotten
    FROM questions
) USING (position);

-- The questions that each category is scored on. A category's mean is that of its strata's means.
CREATE OR REPLACE TEMP TABLE members AS
SELECT position, cluster, roll_ups.name AS category, stratum, place
FROM (SELECT *, dense_rank() OVER (ORDER BY coalesce(person, conversation_id)) - 1 AS cluster
      FROM questions)
JOIN roll_ups USING (category, unanswerable)
WHERE question_id NOT IN (FROM errata);

-- The figures that have no mean, because over 5% of their rows are unknown.
CREATE OR REPLACE TEMP TABLE unknowns AS
WITH shares AS (
    SELECT entry, category,
           count(*) FILTER (evidence_unknown) > 0.05 * count(evidence_recall_estimate) AS evidence,
           count(*) FILTER (session_unknown) > 0.05 * count(session_recall) AS sessions,
           count(*) FILTER (stale_unknown) > 0.05 * count(stale_context) AS stale,
           count(*) FILTER (forgotten_unknown) > 0.05 * count(forgotten_context) AS forgotten
    FROM figures JOIN members USING (position) WHERE completed GROUP BY ALL
)
SELECT entry, category,
       unnest(['evidence_recall_estimate', 'evidence_hit_estimate', 'evidence_all_estimate']) AS metric
FROM shares WHERE evidence
UNION ALL SELECT entry, category, 'session_recall' FROM shares WHERE sessions
UNION ALL SELECT entry, category, 'stale_context' FROM shares WHERE stale
UNION ALL SELECT entry, category, 'forgotten_context' FROM shares WHERE forgotten;
