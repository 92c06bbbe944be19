SELECT any_value(history_tokens) AS tokens, any_value(history_turns) AS turns
FROM questions WHERE history_turns > 0 GROUP BY conversation_id
