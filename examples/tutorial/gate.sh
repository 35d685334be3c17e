set -e
# Did the code change the recorded run? This needs no model.
otel-agent-diff replay refund.jsonl --live-tools -- python agent.py
# Does a live run still do the right thing?
otel-agent-diff record --out new --recording live.jsonl -- python agent.py
otel-agent-diff baselines live.jsonl
