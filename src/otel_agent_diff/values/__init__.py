"""Parse, classify, redact and digest the values that a trace records."""
