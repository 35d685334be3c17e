"""Render a `Diff`, a `Suite` or a `RunCard` in each output format. Reports never change a verdict."""
