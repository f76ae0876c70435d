"""Runs in memory: what a column's name means, and which runs a condition selects."""
