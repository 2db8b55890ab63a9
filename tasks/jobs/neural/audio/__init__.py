"""From a file to its words: decode it, find the speech, and let Whisper hear that."""
