"""Decode trace files of any supported format into spans and log records. GenAI attributes are not interpreted here."""
