"""Figures, and the report that is made of them and of tables."""
