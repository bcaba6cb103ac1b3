"""The `audition` command."""
