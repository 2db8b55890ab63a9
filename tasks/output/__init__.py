"""A job's output folder: its commits, its manifest and its parts."""
