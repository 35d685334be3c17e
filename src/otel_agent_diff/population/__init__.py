"""Compare two populations of runs. Only this package imports NumPy, and `model` and `records` do not."""
