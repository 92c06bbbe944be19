# LoCoMo at four budgets, ten runs, for publication (paid models)
dataset: locomo
systems: [window, bm25, bm25-context, dense, hybrid]
budgets: [512, 1024, 2048, 4096]
runs: 10
reader: anthropic:claude-haiku-4-5
judge: openai:gpt-5.4-mini
