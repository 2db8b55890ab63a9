"""What sentence-transformers does around a model, and how the vectors of windows become a row."""
