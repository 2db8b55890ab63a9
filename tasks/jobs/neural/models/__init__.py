"""Resolve, load and cache transformers, and run them in batches."""
