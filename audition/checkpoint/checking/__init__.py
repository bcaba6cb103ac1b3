"""Judges a submission from its metadata, before any weights are downloaded."""
