"""The bilinear backend."""
