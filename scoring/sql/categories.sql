-- The roll-ups and then the categories that have a question, in the order to show them.
SELECT members.category AS name, bool_and(unanswerable) AS is_unanswerable
FROM members JOIN questions USING (position)
GROUP BY name, place ORDER BY place, is_unanswerable, name
