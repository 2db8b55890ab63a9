"""Training a BPE tokenizer. Start with `plain`, which is the whole algorithm on one page."""
