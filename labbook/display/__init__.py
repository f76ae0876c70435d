"""Runs, tests and means as tables for people."""
