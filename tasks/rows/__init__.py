"""Record jobs: the one runner, the formats of their parts, and what can be asked of them."""
