"""Runs that users' own code trains: scripts that call `labbook.init`, and swept functions."""
