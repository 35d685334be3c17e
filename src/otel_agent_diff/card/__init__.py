"""Build, seal and encode run cards."""
