"""Intercept HTTP and WebSocket requests, in this process or through a proxy, and guard against bypasses."""
