"""Requests from clients to workers, and their replies. Each change is one script in `lua/`."""
