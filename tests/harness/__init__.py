"""Real processes, made-up corpora and reference results for the tests."""
