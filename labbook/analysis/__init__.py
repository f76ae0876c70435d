"""From rows to numbers: columns, samples and units, tests, summary tables."""
