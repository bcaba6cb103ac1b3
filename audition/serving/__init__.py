"""The chat server: format a request, sample N candidates, rank them, answer."""
