"""Ratings from users' votes, the choice of battles, and the decision to retire a model."""
