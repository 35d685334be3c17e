"""An OTLP receiver that builds run cards. Acknowledged records are durable, and no content is stored."""
