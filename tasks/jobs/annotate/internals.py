"""The one private name of spaCy that is used. A test fails when it moves."""

from spacy.tokens._retokenize import set_token_attrs

__all__ = ["set_token_attrs"]
