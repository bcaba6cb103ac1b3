"""Prepares a data set: finds its files, reads their rows in any format, and tokenizes them."""
