-- The lengths of history that have a question which counts.
SELECT DISTINCT length FROM questions SEMI JOIN members USING (position)
WHERE length IS NOT NULL ORDER BY length
