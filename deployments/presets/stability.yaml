# LoCoMo at 2048 tokens, five runs (paid models)
dataset: locomo
runs: 5
reader: anthropic:claude-haiku-4-5
judge: openai:gpt-5.4-mini
