"""The work: plain functions that run without Celery, and `binding`, which ties them to it."""
