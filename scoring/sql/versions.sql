-- The systems whose stores were filled or searched by more than one version.
SELECT system, list(DISTINCT version ORDER BY version) AS versions
FROM (SELECT system, unnest([version, searched_version]) AS version FROM ingests WHERE outcome = 'filled')
WHERE version IS NOT NULL
GROUP BY system HAVING count(DISTINCT version) > 1
ORDER BY system
