-- The questions in order. Those of one person, or else of one conversation, share a cluster.
SELECT position, question_id, question,
       dense_rank() OVER (ORDER BY coalesce(person, conversation_id)) - 1 AS cluster
FROM questions ORDER BY position
