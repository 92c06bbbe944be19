-- Calls that differed from a model's recorded settings. `kind` is the change without its number.
SELECT model, change, rtrim(change, ' 0123456789') AS kind, count(*) AS calls
FROM (SELECT model, unnest(string_split(adjusted, ', ')) AS change
      FROM journal WHERE shared IS NOT true OR carried)
GROUP BY ALL ORDER BY calls DESC, model, change
