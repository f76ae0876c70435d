"""Studies: the papers' experiments as sweeps, claims and figures."""
