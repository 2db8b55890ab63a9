"""Generate many sequences at once in the worker, each as it would come out alone."""
