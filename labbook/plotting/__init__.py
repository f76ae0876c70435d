"""Results, curves and backends' own figures, drawn with matplotlib."""
