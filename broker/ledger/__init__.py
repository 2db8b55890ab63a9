"""The state of jobs in Redis. Each change is a script in `lua/`, whose prelude has the states."""
