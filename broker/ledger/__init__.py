"""The state of jobs in Redis. Each change is one script in `lua/`, whose prelude lists the states."""
