"""The rules of channels: who answers, who is promoted, and what users' feedback teaches."""
