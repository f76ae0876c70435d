"""The vit backend."""
