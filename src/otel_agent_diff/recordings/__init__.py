"""Define, store and read recordings of the requests and responses of a run."""
