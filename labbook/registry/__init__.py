"""The SQLite lab book: its tables, its files, and the reads and writes on them."""
