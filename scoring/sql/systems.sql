SELECT system, rewrites, systems.metered,
       count(DISTINCT (run, conversation_id)) FILTER (outcome = 'filled') AS filled,
       count(DISTINCT (run, conversation_id)) FILTER (outcome IN ('filled', 'failed')) AS attempted,
       avg(seconds) FILTER (outcome = 'filled') AS ingest_seconds,
       avg(settle_seconds) FILTER (outcome = 'filled') AS settle_seconds,
       string_agg(DISTINCT version, ', ' ORDER BY version) AS version,
       string_agg(DISTINCT mode, ', ' ORDER BY mode) AS mode,
       list_sort(list_distinct(flatten(list(warnings)))) AS handicaps,
       coalesce(sum(writes_sampled), 0)::BIGINT AS writes_sampled,
       list_sort(flatten(list(writes_missed))) AS writes_missed
FROM systems LEFT JOIN ingests USING (system)
GROUP BY ALL
