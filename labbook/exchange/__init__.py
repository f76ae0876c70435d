"""Results in and out of the lab book, as CSV, xlsx or JSON."""
