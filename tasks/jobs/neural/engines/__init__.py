"""The engines that complete requests: transformers in the worker, an endpoint, and vLLM."""
