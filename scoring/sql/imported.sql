-- The answers that were made elsewhere, on the questions of one category.
SELECT system, NULL AS budget,
       avg(len(regexp_extract_all(coalesce(prediction, ''), '\S+'))) AS words,
       avg(score) FILTER (len($wrong_keys) > 0 AND NOT list_contains($wrong_keys, question_id))
           AS without_errata
FROM rows JOIN members USING (position)
WHERE completed AND members.category = $category AND list_contains($systems, system)
GROUP BY system
