"""Import from tables and trackers' folders, and export as CSV, xlsx or JSON."""
