from otel_agent_diff.cli import main

main()
