SELECT model, change, count(*) AS calls
FROM (SELECT model, unnest(string_split(adjusted, ', ')) AS change
      FROM journal WHERE shared IS NOT true OR carried)
GROUP BY ALL ORDER BY calls DESC, model, change
