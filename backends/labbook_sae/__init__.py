"""The sae backend."""
