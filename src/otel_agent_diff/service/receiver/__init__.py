"""Receive OTLP over HTTP and gRPC."""
