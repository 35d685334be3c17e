"""Turn spans and log records into digested traces, grouped by run, for every entry point."""
