"""Prompt a language model, on any engine: from records to requests, and from completions to rows.

Nothing here needs torch, or more than the worker extra.
"""
