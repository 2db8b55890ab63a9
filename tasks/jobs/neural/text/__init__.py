"""Turn a text of any length into a model's inputs, with offsets."""
