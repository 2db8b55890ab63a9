"""The jobs on spaCy and NLTK: tag, ner, freq, summarize and parse."""
