# How providers word their errors. `Refusal`, in replies.py, decides what they mean.

# Where an error has its codes. The last two are Google's.
codes: [[code], [metadata, reason], [type], [param], [details, error_code], [status],
        [details, 0, reason]]

# In Anthropic's batches an error has only its type.
statuses:
  invalid_request_error: 400
  authentication_error: 401
  billing_error: 402
  permission_error: 403
  not_found_error: 404
  request_too_large: 413

# The rest are topics, each with its phrases. A phrase is a regular expression, and is looked for in
# the message and the codes, in lower case.

# Providers report this as a 429 or a 400 too, so the status alone does not tell.
empty account:
  - insufficient_quota
  - credit_balance_exhausted
  - billing_(not_active|error|hard_limit)
  - spend_limit_(exceeded|reached)
  - credit balance is too low
  - reached your specified [\w ]*usage limits
  - key limit exceeded
  - budget (limit )?(exceeded|reached)
money: [budget, credit, spend]
# OpenRouter holds credit back for the calls in flight, and frees it as they end.
credit held: ['in[_ -]flight']
bad key: [invalid_api_key, api_key_invalid, valid api key, api key not valid]
unknown model:
  - model_not_found
  - not a valid model
  - invalid model (id|name)
  - model identifier is invalid
too long:
  - context[ _](length|window|size|limit)
  - (prompt|input) is too long
  - string_above_max_length
  - maximum number of tokens allowed
  - longer than the maximum model length
  - tokens \+ `?max_new_tokens
rate limit: ['rate[ _-]?limit', tokens per (min|hour|day), '\b[io]?tp[md]\b']
token cap: ['max(imum)?[ _]?((completion|new|output)[ _]?)?tokens']
unknown field: [unsupported.parameter, not supported, 'unrecogni[sz]ed', unknown, extra inputs]
batch size: [token_limit, enqueued, 'too[ _](large|many[ _](tasks|requests))', maximum, at most]
the prompt: [(prompt|input) is too long, ' (messages|input)$']
the reply: [completion, output, requested]
schema: [response_format, output_config, schema, structured, grammar, requested parameters]
setting:
  - \b(temperature|(reasoning_)?effort|seed|response_format|output_config)\b
  - does not support (thinking|chat)
  - not a chat model
# In the words of Ollama, llama.cpp, vLLM and OpenRouter.
no tools: [does not support tools, requires --jinja, --enable-auto-tool-choice, support tool use]
moderated: [moderat, flagged, 'content[ _](filter|policy)']
