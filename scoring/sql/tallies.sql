-- What the gates, the warnings and the smaller tables need to know of each entry.
WITH runs AS (
    SELECT entry, run,
           sum(answer_hash) FILTER (completed AND error_type IS NULL) AS answers,
           coalesce(sum(hash(position)) FILTER (completed), 0) AS questions
    FROM figures GROUP BY ALL
), repeats AS (
    SELECT entry, count(*) AS runs, count(answers) - count(DISTINCT answers) AS repeated_runs,
           list(DISTINCT questions::VARCHAR) AS question_sets
    FROM runs GROUP BY entry
), counts AS (
    SELECT entry,
           count(*) AS rows,
           count(*) FILTER (completed) AS completed,
           count(score) FILTER (completed) AS scored,
           -- Added as decimals: a large sum of floats would show the order of the threads.
           coalesce(sum(score::DECIMAL(38, 17)) FILTER (completed), 0)::DOUBLE AS correct,
           count(*) FILTER (error_type = 'answer_failed' AND metric != 'user_verdict') AS reader_failed,
           coalesce(histogram(error_type) FILTER (error_type != 'answer_failed'), MAP {}) AS errors,
           min(error_message) FILTER (error_type != 'answer_failed') AS an_error,
           count(*) FILTER (evidence_unknown) AS evidence_unknown,
           count(*) FILTER (session_unknown) AS session_unknown,
           count(*) FILTER (retried) AS retried,
           count(*) FILTER (prompt_cut) AS prompt_cut,
           count(*) FILTER (reply_cut) AS reply_cut,
           count(*) FILTER (metric = 'imported') AS kept_scores,
           count(*) FILTER (reader = 'extractive') AS extractive,
           count(*) FILTER (context_tokens > budget) AS over_budget,
           count(*) FILTER (retrieved) AS retrieved,
           count(*) FILTER (memories_returned > 0 OR context_tokens > 0) AS returned_any,
           avg(context_tokens) FILTER (retrieved) AS mean_tokens,
           max(context_tokens) FILTER (retrieved) AS max_tokens,
           avg(memories) FILTER (retrieved) AS mean_memories,
           min(memories_returned) FILTER (retrieved) AS fewest_returned,
           max(memories_returned) FILTER (retrieved) AS most_returned,
           quantile_cont(retrieve_seconds, 0.5) FILTER (retrieved) AS retrieve_p50,
           quantile_cont(retrieve_seconds, 0.95) FILTER (retrieved) AS retrieve_p95,
           quantile_cont(reader_seconds, 0.5) AS reader_p50
    FROM figures JOIN expected USING (entry, run) GROUP BY entry
)
SELECT system, budget, counts.* EXCLUDE (entry), repeats.* EXCLUDE (entry)
FROM counts JOIN repeats USING (entry) JOIN (FROM expected WHERE run = 1) USING (entry)
ORDER BY entry
