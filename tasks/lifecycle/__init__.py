"""A job from its request to its manifest: plan, start, resume, retry and finish."""
