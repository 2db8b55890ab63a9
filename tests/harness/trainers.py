"""The kernels as one function, and tokenizers' trainer as the reference."""

import json

import numpy as np
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

from shardmill.tasks.bpe import training
from shardmill.tasks.bpe.alphabets import alphabet_for
from shardmill.tasks.bpe.counting import count_words
from shardmill.tasks.bpe.kernels.cells import cells_needed
from shardmill.tasks.bpe.kernels.words import Words, WordTable
from shardmill.tasks.bpe.patterns import PATTERNS


def as_words(counts):
    encoded = [word.encode() for word in counts]
    text = np.frombuffer(b"".join(encoded), np.uint8).copy()
    lengths = np.array(list(map(len, encoded)), np.int64)
    return Words(text, lengths, np.array(list(counts.values()), np.int64))


def as_dict(words):
    pieces = np.split(words.text, np.cumsum(words.lengths))
    return {w.tobytes().decode(): n for w, n in zip(pieces, words.counts.tolist(), strict=False)}


def with_kernels(texts, spec, partitions=3):
    return from_tables(count_words(texts, spec), spec, partitions)


def from_tables(tables, spec, partitions=3):
    sums = [WordTable() for _ in range(partitions)]
    for table in tables:
        for total, words in zip(sums, table.partitions(partitions), strict=True):
            total.add(words)
    words = [total.by_count() for total in sums]
    pairs = [training.pairs_of(partition, alphabet_for(spec)) for partition in words]
    vocabulary = training.train(words, sum(map(cells_needed, words)), pairs, spec, lambda _: None)
    return vocabulary.ids, vocabulary.merges


def splitter(pretokenizer):
    if pretokenizer == "classic":
        return pre_tokenizers.WhitespaceSplit()
    return pre_tokenizers.Split(Regex(PATTERNS[pretokenizer]), "isolated")


def with_tokenizers(texts, spec):
    tokenizer = Tokenizer(models.BPE())
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = (
        pre_tokenizers.ByteLevel(add_prefix_space=False)  # Its own copy of the pattern.
        if spec.pretokenizer == "gpt2"
        else pre_tokenizers.Sequence([splitter("gpt4"), to_bytes])
    )
    trainer = trainers.BpeTrainer(
        vocab_size=spec.vocab_size,
        special_tokens=list(spec.special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        min_frequency=spec.min_frequency,
        max_token_length=spec.max_token_length and spec.max_token_length + 1,  # It is exclusive.
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return model_of(tokenizer.to_str())


def model_of(tokenizer_json):
    model = json.loads(tokenizer_json)["model"]
    return model["vocab"], list(map(tuple, model["merges"]))
