"""Finding a corpus, cutting it into shards and reading their records."""
