# What format 1 kept in its code. upgrade.py states it as data for the folders that it began.

# The share of an entry's rows on which the reader could fail in a verified trial.
reader_failures: 0.01

# These had one store, and now get one for each speaker unless their entry says otherwise.
now_per_speaker: [memos, memobase, memorybear]

# The adapters' defaults, where today's are others.
options:
  mem0: {model: 'openai:gpt-5-mini', force_settings: false, vendor_limit: null}
  mem0-cloud: {vendor_limit: null}
  mem0-server: {vendor_limit: null}
  zep: {search: context, documents: false}
  statewave: {search: context, version_of: sdk, grace_seconds: 5}
  mirix: {search: conversation, chaining: true}
  memos: {relativity: 0.45, name_owner: false, vendor_limit: null, turns_per_write: null}
  memobase: {vendor_tokens: null, order: profile-first, name_owner: false}
  memorybear: {name_owner: false}
  supermemory: {threshold: null, vendor_limit: null}
  hindsight: {effort: mid, chunks: false, event_dates: false}

# Dollars per million tokens, as read on that day from the price table of LiteLLM 1.114.2.
prices_dated: "2026-12-25"
prices:
  openai:gpt-4o: {input: 2.5, output: 10.0, cached_input: 1.25}
  openai:gpt-4o-2024-08-06: {input: 2.5, output: 10.0, cached_input: 1.25}
  openai:gpt-4o-2024-11-20: {input: 2.5, output: 10.0, cached_input: 1.25}
  openai:gpt-4o-2024-05-13: {input: 5.0, output: 15.0}
  openai:gpt-4o-mini: {input: 0.15, output: 0.6, cached_input: 0.075}
  openai:gpt-4o-mini-2024-07-18: {input: 0.15, output: 0.6, cached_input: 0.075}
  openai:gpt-4.1: {input: 2.0, output: 8.0, cached_input: 0.5}
  openai:gpt-4.1-2025-04-14: {input: 2.0, output: 8.0, cached_input: 0.5}
  openai:gpt-4.1-mini: {input: 0.4, output: 1.6, cached_input: 0.1}
  openai:gpt-4.1-mini-2025-04-14: {input: 0.4, output: 1.6, cached_input: 0.1}
  openai:gpt-4.1-nano: {input: 0.1, output: 0.4, cached_input: 0.025}
  openai:gpt-4.1-nano-2025-04-14: {input: 0.1, output: 0.4, cached_input: 0.025}
  openai:gpt-5: {input: 1.25, output: 10.0, cached_input: 0.125}
  openai:gpt-5-2025-08-07: {input: 1.25, output: 10.0, cached_input: 0.125}
  openai:gpt-5.1: {input: 1.25, output: 10.0, cached_input: 0.125}
  openai:gpt-5.1-2025-11-13: {input: 1.25, output: 10.0, cached_input: 0.125}
  openai:gpt-5-mini: {input: 0.25, output: 2.0, cached_input: 0.025}
  openai:gpt-5-mini-2025-08-07: {input: 0.25, output: 2.0, cached_input: 0.025}
  openai:gpt-5-nano: {input: 0.05, output: 0.4, cached_input: 0.005}
  openai:gpt-5-nano-2025-08-07: {input: 0.05, output: 0.4, cached_input: 0.005}
  openai:gpt-5.2: {input: 1.75, output: 14.0, cached_input: 0.175}
  openai:gpt-5.2-2025-12-11: {input: 1.75, output: 14.0, cached_input: 0.175}
  openai:gpt-5.4-mini: {input: 0.75, output: 4.5, cached_input: 0.075}
  openai:gpt-5.4-mini-2026-03-17: {input: 0.75, output: 4.5, cached_input: 0.075}
  openai:gpt-5.4-nano: {input: 0.2, output: 1.25, cached_input: 0.02}
  openai:gpt-5.4-nano-2026-03-17: {input: 0.2, output: 1.25, cached_input: 0.02}
  openai:o3: {input: 2.0, output: 8.0, cached_input: 0.5}
  openai:o3-2025-04-16: {input: 2.0, output: 8.0, cached_input: 0.5}
  openai:o4-mini: {input: 1.1, output: 4.4, cached_input: 0.275}
  openai:o4-mini-2025-04-16: {input: 1.1, output: 4.4, cached_input: 0.275}
  openai:text-embedding-3-small: {input: 0.02}
  openai:text-embedding-3-large: {input: 0.13}
  openai:text-embedding-ada-002: {input: 0.1}
  anthropic:claude-haiku-4-5: {input: 1.0, output: 5.0, cached_input: 0.1}
  anthropic:claude-haiku-4-5-20251001: {input: 1.0, output: 5.0, cached_input: 0.1}
  anthropic:claude-sonnet-4-5: {input: 3.0, output: 15.0, cached_input: 0.3}
  anthropic:claude-sonnet-4-5-20250929: {input: 3.0, output: 15.0, cached_input: 0.3}
  anthropic:claude-sonnet-4-6: {input: 3.0, output: 15.0, cached_input: 0.3}
  anthropic:claude-sonnet-5: {input: 2.0, output: 10.0, cached_input: 0.2}
  anthropic:claude-opus-4-5: {input: 5.0, output: 25.0, cached_input: 0.5}
  anthropic:claude-opus-4-5-20251101: {input: 5.0, output: 25.0, cached_input: 0.5}
  anthropic:claude-opus-4-6: {input: 5.0, output: 25.0, cached_input: 0.5}
  anthropic:claude-opus-4-7: {input: 5.0, output: 25.0, cached_input: 0.5}
  anthropic:claude-opus-4-8: {input: 5.0, output: 25.0, cached_input: 0.5}
  anthropic:claude-opus-5: {input: 5.0, output: 25.0, cached_input: 0.5}
