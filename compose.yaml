# Untested: the project's checks run without a container engine.
# With cards of good runs in ./baselines:  BACKEND=https://backend.example docker compose up
services:
  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config=/etc/verdicts.yaml]
    environment:
      BACKEND: ${BACKEND:?give the OTLP/HTTP endpoint of your backend}
      GRPC: 0.0.0.0:4317
      HTTP: 0.0.0.0:4318
      RESULTS: 0.0.0.0:24318
      AGENT_DIFF: agent-diff:4317
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["./collector-config/verdicts.yaml:/etc/verdicts.yaml:ro"]

  agent-diff:
    build: .
    command: >-
      serve --out /cards --http 0.0.0.0:4318 --grpc 0.0.0.0:4317 --baseline /baselines
      --forward http://collector:24318 --metrics http://collector:24318
    environment: [OTEL_AGENT_DIFF_KEY]
    restart: unless-stopped
    stop_grace_period: 40s
    volumes: ["cards:/cards", "./baselines:/baselines:ro"]

volumes:
  cards:
