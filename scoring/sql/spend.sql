-- A sum with an unknown term is unknown. Decimals add up the same in any order.
SELECT system, budget, stage, model, waste, shared, carried, count(*) AS calls,
       if(count(input_tokens) = count(*), sum(input_tokens)::BIGINT, NULL) AS input_tokens,
       if(count(output_tokens) = count(*), sum(output_tokens)::BIGINT, NULL) AS output_tokens,
       if(count(exact) = count(*), sum(exact)::DOUBLE, NULL) AS dollars
FROM (SELECT *, TRY_CAST(dollars AS DECIMAL(38, 17)) AS exact FROM charges)
GROUP BY ALL ORDER BY ALL
