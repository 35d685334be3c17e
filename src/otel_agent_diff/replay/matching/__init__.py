"""Match requests to recorded events up to a renaming of volatile values, and explain a mismatch."""
