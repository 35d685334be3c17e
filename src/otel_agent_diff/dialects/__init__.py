"""Convert spans and log records to observations. Each module reads one convention; `registry` selects it."""
