"""File systems and the Hugging Face Hub: opening, confining, and telling which faults may pass."""
