# The words of the generated reference that the program itself never shows.

openings:
  commands.md: |
    # Commands

    The exit status is 0 on success. It is 1 if a gate, check or comparison failed or the trial stopped
    early, and 2 for bad input or set-up. Data goes to standard output. Progress, and whatever an adapter
    prints, goes to standard error.
  spec.md: |
    # The spec

    These are the keys of a [spec](../concepts/trials.md), each with its option and, in brackets, its default.
    Paths in a file are relative to that file. The options for lists can be repeated.
  systems.md: |
    # Systems and their options

    Options go under `options` in a system's entry. Defaults are in brackets. An option marked † affects only
    the search, so a sweep over it ingests once. [Vendors](../guides/vendors.md) and
    [services](../guides/services.md) say how to set each system up.
  datasets.md: |
    # Datasets and protocols

    The method pages say [how each dataset is read](../method/datasets.md) and
    [how answers are scored](../method/protocols.md).
  columns.md: |
    # The columns of `rows`

    The [view](results.md#views) `rows` has a row for each expected question, system, budget and run.

shared options:
  model: The model that extracts memories, written like a reader.
  embedder: >-
    The embedding model, as PROVIDER:MODEL. `dense` and `hybrid` also take a local one.
  pooling: Whether a local model's vector is the mean over the tokens, or the first token's.
  query_prefix: Text to put before a question, as E5 needs.
  turn_prefix: Text to put before a turn.
  vendor_limit: The memories to ask for under the budget `vendor`. A vendor's `null` leaves it to the service.
  max_limit: The most memories that a search may ask for.
  grace_seconds: A further wait after the last write, for indexing that nothing signals.
  name_owner: With a store for each speaker, tell the reader whose memory each one is.
  document: The template of one item of `{documents}`.
  batch_size: The most documents in one write.
  batch_words: The most words in one write.
  hide_later_dates: Hide a result's date if it is the day of the ingest, and not the conversation's.
  open: An optional request that creates the store.
  add: The request that writes.
  settled: An optional request, repeated until its reply's `field` `equals` a value.
  search: The request that searches.
  drop: The request that deletes the store, or `null` if there is none.
  fields: >-
    Dotted paths to the `results` in a reply, and to each one's `text`, `source_ids`, `timestamp` and `speaker`.

options:
  rest:
    variables: "`MEMTRIAL_X` takes the address from `MEMTRIAL_X_URL` and the token from `MEMTRIAL_X_KEY`."
    version: An optional request, whose reply has the service's version in its `fields`.
    add_timeout: The seconds that one write may take.
    token_header: "A header for the bare token, in place of `Authorization: Bearer`."
  mcp:
    command: Starts the server over stdio. `{path}` is the store's folder.
    install: "`pypi` or `npm` packages to install first."
    stand_in: Run a preset on another embedding model than its own. It is then unranked.
    in_memory: Set it if the server saves nothing.
    env: The server's variables. They are saved with the results.
    pass_env: The names of your own variables to hand on, such as keys.
    url_env: In place of `command`, the variable that holds a streamable HTTP address.
    token_env: The variable that holds its bearer token.
    ready: A call that must succeed at each start.
    fallback: A pattern in replies that shows a weaker mode, and stops the trial.
    tools: The tools that a reader may call, by default that of `search`. They must only read.
    write_tools: The tools that a model may write with, by default that of `add`.
    literal_search: Set it if the server finds only what holds the query word for word.
    note: A warning to show with its figures.
  mem0:
    dimensions: The length of the embedder's vectors, if it is not 1,536.
    force_settings: Send the settings of `model` even where mem0 would drop them.
  mem0-cloud:
    rerank: Ask for the platform's reranker.
  graphiti:
    database: Where the graph is kept. Kuzu is a local file.
  memu:
    checks: Let the model decide how far to search, which adds calls to every search.
  hindsight:
    effort: How hard a recall searches. Hindsight calls this `budget`.
    chunks: Follow a fact with the passage that it was drawn from.
    event_dates: Give the days on which a fact occurred, beside the day on which it was said.
  letta:
    embedding: One of the server's embedding models.
  zep:
    graph: "`user` makes a thread for each chat session, which suits chats with an assistant."
    search: Search facts and entities, or call `graph.get_context`.
    documents: Send the chat session as `document_id`, within which Zep resolves pronouns.
  statewave:
    search: The hybrid search, or `get_context`, which has no dates.
    entity_weight: The weight of entities in the hybrid search.
    version_of: Whose version to record.
    without_models: Measure a server that lacks its model or embedder, with a warning.
  supermemory:
    dreaming: "`instant` skips the grouping delay, and bills one more operation for each document."
    search_mode: What to search.
    threshold: The least similarity. `null` leaves it to the service.
    rerank: The service's reranking.
    rewrite_query: Let the service rewrite the question.
  memos:
    mode: The search mode.
    relativity: The relevance threshold, by default 0 with a budget or `top_k`, and otherwise 0.45.
    dedup: Thin out results that are alike. Switch it off on PostgreSQL, where the server fails at it.
    turns_per_write: Each write costs an extraction. `null` writes a whole chat session.
  memobase:
    vendor_tokens: Each store's context under `vendor`. `null` is the server's 1,000.
    order: Whether events and profile lines take turns.
  mirix:
    search: "`conversation` matches only keywords."
    chaining: Sent with each write, but the server goes by its own `CHAINING_FOR_META_AGENT`.
    details: Give the reader each memory's details as well as its summary.
  memorybear:
    search: "`normal` and `deep` break the question up with the server's model."
  neoagent:
    model: The extraction model, as NeoAgent names it.
    keywords_only: Measure a server that has no embedder.

columns:
  system budget run conversation_id question_id: >-
    Whose row it is. `system` is the label, and `budget` is null for `vendor` and for a system that takes none.
  category question reference evidence unanswerable: The question.
  prediction score: The answer and its score, which is null if the row is missing or the judge failed.
  metric: The grader, or `imported`, `user_verdict`, `system_failed` or `judge_failed`.
  f1 exact bleu1: The [metrics without a model](../method/protocols.md#metrics-without-a-model).
  parts: The value of each of a grader's calls, and its further figures.
  evidence_recall evidence_hit evidence_all: >-
    The share of the [evidence](../method/protocols.md#evidence-recall) that reached the reader, and whether
    any and all of it did.
  evidence_recall_estimate evidence_hit_estimate evidence_all_estimate: The same, for a system that rewrites text.
  evidence_overlap session_recall: Evidence recall by word overlap alone, and by chat session.
  evidence_unknown: Overlap cannot tell, so the estimates are null.
  evidence_returned: The share that the search returned, before the budget cut it.
  evidence_ranks: For each evidence turn, the rank of its memory. It is 0 if that was not returned.
  stale_context forgotten_context: Whether the context is [outdated](../method/protocols.md#outdated-memories).
  context context_tokens memories: What the reader got.
  memories_returned: The number of memories before the cut.
  tool_calls tool_log: The number of the reader's tool calls, and each call as JSON.
  error_type error_message: >-
    The type is `ingest_failed`, `retrieval_failed`, `answer_failed`, `timeout` or `system_error`. A judge's
    failure has only a message.
  reader judge judge_reply: The models, and what the judge said.
  reader_input_tokens reader_output_tokens judge_input_tokens judge_output_tokens: Their tokens.
  retrieve_seconds reader_seconds judge_seconds: The latencies.
  votes judges_split: Each judge's score in a panel, and whether they differ on right and wrong.
  blame evidence_blame blame_is_estimate: >-
    [Why](../concepts/report.md#why-an-answer-was-wrong) the answer was wrong, and why evidence was missed.
  retrieved completed retried: The search succeeded; every stage wrote the row; it was retried on request.
  prompt_cut reply_cut: The provider cut the prompt, in an older folder; the token cap cut the answer.
  entry position: The order of the spec and of the dataset. They are not exported.
