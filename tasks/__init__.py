"""The work that workers do. Only `celery_tasks` knows Celery."""
