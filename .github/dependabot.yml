version: 2
updates:
  - package-ecosystem: pip
    directory: /
    schedule:
      interval: weekly
    # Agent frameworks pin OpenTelemetry and protobuf, so the minimum versions in pyproject.toml must stay low.
    versioning-strategy: increase-if-necessary
    groups:
      python:
        patterns: ["*"]

  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
    groups:
      actions:
        patterns: ["*"]

  - package-ecosystem: docker
    directory: /
    schedule:
      interval: monthly

  - package-ecosystem: npm
    directories: [/tests/html, /tests/service/node_agent]
    schedule:
      interval: monthly
    groups:
      npm:
        patterns: ["*"]
