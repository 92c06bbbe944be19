# 20 questions of one LoCoMo conversation, to see that everything works (paid models)
dataset: locomo
systems: [bm25, bm25-context]
limit: 1
questions: 20
reader: anthropic:claude-haiku-4-5
judge: openai:gpt-5.4-mini
