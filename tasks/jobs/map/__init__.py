"""map: run a user's own function on each record."""
