"""Parse and render the wire protocols of model providers."""
