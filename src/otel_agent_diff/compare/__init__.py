"""Align two runs, compare and explain their differences, and decide a verdict. Nothing here performs I/O."""
