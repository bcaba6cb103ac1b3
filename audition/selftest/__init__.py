"""Checks that this machine computes correctly, by running Audition's own code on tiny models."""
