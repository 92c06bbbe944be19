-- The standard error is the cluster-robust one of statistics.estimate, with a weight for
-- each question so that it also holds for a mean of category means.
WITH by_question AS (
    UNPIVOT (
        SELECT entry, position,
               avg(COLUMNS('^(score|{metrics}|.*_recall.*)$'))
        FROM facts WHERE completed GROUP BY entry, position
    ) ON COLUMNS(* EXCLUDE (entry, position)) INTO NAME metric VALUE value
), by_conversation AS (
    SELECT entry, metric, category, stratum, conversation_id,
           sum(value) AS total, sum(value * value) AS squares, count(*) AS n
    FROM by_question JOIN members USING (position) GROUP BY ALL
), by_stratum AS (
    SELECT entry, metric, category, stratum, sum(total) / sum(n) AS mean, sum(n) AS size,
           count(*) OVER (PARTITION BY entry, metric, category) AS strata
    FROM by_conversation GROUP BY entry, metric, category, stratum
), residuals AS (
    SELECT entry, metric, category, conversation_id, sum(n) AS n,
           sum(total / size / strata) AS part,
           sum((total - n * mean) / size / strata) AS residual,
           sum((squares - 2 * mean * total + n * mean * mean) / pow(size * strata, 2)) AS scatter
    FROM by_conversation JOIN by_stratum USING (entry, metric, category, stratum) GROUP BY ALL
), estimates AS (
    SELECT entry, metric, category, sum(n)::BIGINT AS n, sum(part) AS mean, count(*) AS clusters,
           sqrt(sum(residual * residual) * count(*) / nullif(count(*) - 1, 0)) AS clustered,
           sqrt(abs(round(sum(scatter), 15)) * sum(n) / nullif(sum(n) - 1, 0)) AS plain
    FROM residuals GROUP BY ALL
), by_run AS (
    SELECT entry, metric, category, run, avg(value) AS mean
    FROM (
        UNPIVOT (
            SELECT entry, run, category, stratum,
                   avg(COLUMNS('^(score|{metrics}|.*_recall.*)$'))
            FROM facts JOIN members USING (position)
            WHERE completed GROUP BY entry, run, category, stratum
        ) ON COLUMNS(* EXCLUDE (entry, run, category, stratum)) INTO NAME metric VALUE value
    ) GROUP BY ALL
), spread AS (
    SELECT entry, metric, category, count(*) AS runs,
           list(round(mean, 12) ORDER BY run) AS by_run, stddev_pop(mean) AS stddev
    FROM by_run GROUP BY ALL
)
SELECT system, budget, metric, category, n, runs, by_run, mean, stddev, clusters,
       if(clustered < 1e-12, plain, clustered) AS standard_error
FROM estimates
JOIN spread USING (entry, metric, category)
JOIN (FROM expected WHERE run = 1) USING (entry)
WHERE metric != 'session_recall' OR getvariable('longmemeval')
ORDER BY entry, metric != 'score', metric,
         list_position(['overall', 'non_adversarial', 'task_averaged', 'abstention'], category),
         category
