"""The embedded stack: a Prefect server and a runner in the background, and calls to them."""
