"""Prepare sentences for a translation model, and check what it gives back."""
