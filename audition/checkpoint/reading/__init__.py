"""Reads a model repo: where it is, which files matter, and what its config and headers say."""
