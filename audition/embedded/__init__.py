"""The local Prefect server, runner and gateway, as background processes of a home."""
