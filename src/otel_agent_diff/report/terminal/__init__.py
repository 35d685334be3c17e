"""Render reports as terminal text."""
