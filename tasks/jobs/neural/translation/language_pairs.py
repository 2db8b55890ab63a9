"""Find the pairs of languages that a model translates, and how to ask it for one."""

import re
from itertools import product
from typing import Any

import langcodes

from shardmill.tasks.jobs.neural.models.resolve import ModelFiles
from shardmill.tasks.jobs.neural.translation.languages import language_of, standard_code

Task = dict[str, Any]


def pairs_of(files: ModelFiles) -> dict[tuple[str, str], Task]:
    """Return the pairs that a model names, by their shortest codes, each with its task."""
    marian = files.read("tokenizer_config.json")
    if marian.get("source_lang") and marian.get("target_lang"):
        # A model for several targets must be told which, by a token such as >>de<<.
        tags = [token for token in files.read("vocab.json") if re.fullmatch(r">>\w+<<", token)]
        targets = {tag[2:-2]: {"prefix": tag} for tag in tags} or {marian["target_lang"]: {}}
        # The converter takes the source from a folder's name, so it may be "opus-mt-tc-big-en".
        source = standard_code(marian["source_lang"].rpartition("-")[2])
        pairs: dict[tuple[str, str], Task] = {}
        for target, task in targets.items():
            pairs.setdefault((source, standard_code(target)), task)
        return pairs
    tasks = files.config.get("task_specific_params") or {}
    named = ((re.fullmatch(r"translation_(\w+)_to_(\w+)", name), tasks[name]) for name in tasks)
    return {(standard_code(pair[1]), standard_code(pair[2])): task for pair, task in named if pair}


def task_for(files: ModelFiles, source: str, target: str) -> Task | None:
    """Return how to ask a model for this pair, or None if it lacks the pair."""
    pairs = pairs_of(files)
    source, target = standard_code(source), standard_code(target)
    # Chinese is "zh" or "zh-TW" to a user, and ">>cmn_Hans<<" or ">>cmn_Hant<<" to a model.
    targets = (target, _with_usual_script(target), language_of(target))
    for pair in product((source, language_of(source)), targets):
        if pair in pairs:
            return pairs[pair]
    return None


def _with_usual_script(code: str) -> str:
    if not langcodes.tag_is_valid(code):
        return code
    language = langcodes.Language.get(code).maximize()
    return f"{language.language}-{language.script}".lower()
