-- What each conversation took of each entry: a search on average, and its ingest. An ingest
-- without calls is free only if the system is metered, and one unknown price makes all unknown.
WITH searched AS (
    SELECT system, budget, conversation_id, avg(retrieve_seconds) AS retrieve_seconds
    FROM rows WHERE retrieved GROUP BY ALL
), paid AS (
    SELECT system, store, sum(dollars) AS dollars, count(dollars) = count(*) AS is_priced
    FROM charges WHERE stage = 'ingest' AND NOT waste GROUP BY ALL
), filled AS (
    SELECT system, conversation_id, avg(seconds) AS ingest_seconds,
           avg(coalesce(dollars, 0)) AS dollars,
           bool_and(metered AND is_priced IS NOT false) AS is_known
    FROM ingests LEFT JOIN paid USING (system, store) WHERE outcome = 'filled' GROUP BY ALL
)
SELECT system, budget, retrieve_seconds, ingest_seconds,
       if(bool_and(is_known) OVER (PARTITION BY system), dollars, NULL) AS ingest_dollars
FROM searched LEFT JOIN filled USING (system, conversation_id)
ORDER BY ALL
