"""Pair the steps of two runs."""
