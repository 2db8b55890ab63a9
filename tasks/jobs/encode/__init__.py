"""encode: text to token ids, with the fastest library that gives the same ids as tokenizers."""
