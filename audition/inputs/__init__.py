"""How any user's file or typed record is read."""
