"""One file for each stage: its retries, cache policy and deadline, then a call into the core."""
