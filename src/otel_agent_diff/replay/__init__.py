"""Record a run at its HTTP and tool boundaries, and replay it offline."""
