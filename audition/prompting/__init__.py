"""From a conversation to the text and the tokens that a model sees."""
