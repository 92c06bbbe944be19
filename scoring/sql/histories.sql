SELECT max(history_tokens) AS tokens, max(history_turns) AS turns
FROM questions WHERE history_turns > 0 GROUP BY conversation_id
