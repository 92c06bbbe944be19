-- A sum with an unknown term is unknown.
SELECT system, budget, stage, model, waste, count(*) AS calls,
       if(count(input_tokens) = count(*), sum(input_tokens)::BIGINT, NULL) AS input_tokens,
       if(count(output_tokens) = count(*), sum(output_tokens)::BIGINT, NULL) AS output_tokens,
       if(count(dollars) = count(*), sum(dollars), NULL) AS dollars
FROM calls GROUP BY ALL ORDER BY ALL
