"""Follows a recipe: writes the artifact's weights, and measures what they lost."""
