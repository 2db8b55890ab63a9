"""Real jobs on a real cluster, under faults drawn from a seed. `scripts/faults` runs it."""
