"""Model repos: reading them, judging them from their metadata, and converting their weights.

`reading` lists a repo and parses its config and headers. `repairing` plans how each tensor is
stored. `checking` is preflight: it turns a submission into a `Recipe`, or refuses it. `quantizing`
follows the recipe and makes no decisions of its own.
"""
