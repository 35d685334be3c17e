"""Search many baselines with few comparisons: `baseline_search`, with `ranking` and `required_calls` as indexes."""
