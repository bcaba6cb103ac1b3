"""Model repos: reading them, judging them from their metadata, and converting their weights.

Preflight (`snapshot`, `inspection`, `preflight`) turns metadata into a `Recipe`. Conversion
(`weights`, `shards`, `gptq`, `quality`) follows the recipe and makes no decisions of its own.
"""
