"""Processes: the worker, its supervision, the local cluster and Flower."""
