"""A lab book for studying how training shapes a model's interpretability."""
