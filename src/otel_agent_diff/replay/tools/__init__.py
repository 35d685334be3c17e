"""Record and serve the calls of `@replayable` functions and of MCP servers."""
