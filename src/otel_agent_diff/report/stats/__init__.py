"""Render `Stats`, the result of comparing two populations of runs."""
