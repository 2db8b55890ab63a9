"""Flower, with a page and metrics for jobs."""
