"""Adapters between a pipe and the loaders that host it."""
