# The baselines on the demo dataset, as the nightly deployment runs them (free)
dataset: demo
systems: [window, bm25, bm25-context]
