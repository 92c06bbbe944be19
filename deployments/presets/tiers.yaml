# LoCoMo at budgets of 512 to 4096 tokens, one run (paid models)
dataset: locomo
budgets: [512, 1024, 2048, 4096]
reader: anthropic:claude-haiku-4-5
judge: openai:gpt-5.4-mini
