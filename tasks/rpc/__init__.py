"""The workers' replies to requests: `run`, estimates, pages of rows, and uploads."""
