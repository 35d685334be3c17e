"""Store and update baseline cards."""
