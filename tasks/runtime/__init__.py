"""One attempt at one unit: its lease, its heartbeat, and what an error means."""
