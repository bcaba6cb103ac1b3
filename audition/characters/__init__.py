"""Character cards: from a JSON or PNG file to the opening of a chat."""
