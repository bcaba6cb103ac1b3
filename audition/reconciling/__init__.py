"""Compares the registry with what is running and stored, and says what to repair."""
