"""Code that runs inside the user's application. It must not raise into the application or wait for an exporter.

The exceptions are that `watch_files` scans the directory tree on an application thread, and that a pool worker
waits for the exporter between tasks.
"""
