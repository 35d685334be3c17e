"""Persist the records that the service has acknowledged."""
