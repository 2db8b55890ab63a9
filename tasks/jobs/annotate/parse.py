"""parse as a record job: NLTK's chart parser, with a user's context-free grammar."""

import re
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from hashlib import sha256
from importlib import import_module
from itertools import islice
from typing import Any

from shardmill.broker.specs import Parse
from shardmill.tasks.api import (
    Function,
    Notify,
    Outcome,
    Preparation,
    Record,
    RecordJobType,
    Settings,
    UsageError,
    checkpoint,
    or_failure,
    read_text,
    some_of,
)

#: A chart takes cubic time.
MAX_WORDS = 100

_BRACKETS = str.maketrans({"(": "-LRB-", ")": "-RRB-"})
_TO_REWRITE = re.compile(r"""(?P<quote>['"])(?P<words>.*?)(?P=quote)|#.*|→""")
_WORD_OR_SIGN = re.compile(r"\w+(?:['’-]\w+)*|\S")


class ParseJob(RecordJobType[Parse]):
    pace = 20e3
    checks_rows = False
    libraries = ("nltk",)

    def resolve(self, spec: Parse, notify: Notify) -> Preparation:
        rules = _as_nltk_reads_it(read_text(spec.grammar, "--grammar"))
        _check_grammar(rules, spec.grammar)
        return Preparation({"grammar": sha256(rules.encode()).hexdigest()}, {}, rules.encode())

    def load(self, spec: Parse, preparation: Preparation) -> Function:
        from nltk import CFG, ChartParser

        grammar = CFG.fromstring(preparation.content.decode())
        # NLTK's own 5 s would let the machine's load decide which sentences get their trees.
        seconds = Settings.load().stall_seconds / 2
        parser = ChartParser(grammar, max_time=seconds)
        lexicon = {s for rule in grammar.productions() for s in rule.rhs() if isinstance(s, str)}

        def parse(text: str) -> dict[str, Any]:
            words = _words_of(text, lexicon)
            try:
                chart = parser.chart_parse(words)
            except TimeoutError:
                raise ValueError(f"Parsing it takes over {seconds:g} s. Shorten it.") from None
            roots = chart.select(start=0, end=len(words), lhs=grammar.start(), is_complete=True)
            trees = (tree for root in roots for tree in _trees(chart, root))
            try:
                found = list(islice(trees, spec.max_trees + 1))
            except RecursionError:
                raise ValueError("Its tree is too deep to be written.") from None
            return {"trees": found[: spec.max_trees], "has_more": len(found) > spec.max_trees}

        def parse_all(records: Sequence[Record]) -> list[Outcome]:
            rows: list[Outcome] = []
            for record in records:
                checkpoint(len(rows) / len(records))
                rows.append(or_failure(parse, record.text))
            return rows

        return parse_all

    def preload(self) -> None:
        import_module("nltk")


def _as_nltk_reads_it(rules: str) -> str:
    """Rewrite a grammar as NLTK reads it.

    People also write →, comments after a rule, | on a new line, and 'New York' as one word.
    """

    def rewrite(found: re.Match[str]) -> str:
        if quote := found["quote"]:
            return " ".join(quote + word + quote for word in found["words"].split())
        return "->" if found[0] == "→" else ""

    return re.sub(r"\s*\n\s*\|", " |", _TO_REWRITE.sub(rewrite, rules))


def _check_grammar(rules: str, url: str) -> None:
    from nltk import CFG

    try:
        productions = CFG.fromstring(rules).productions()
    except ValueError as error:
        raise UsageError(
            f"{url} is no grammar ({' '.join(str(error).split())}). "
            "Write rules such as: S -> NP VP and N -> 'dog' | 'cat'"
        ) from error
    used = {s for rule in productions for s in rule.rhs() if not isinstance(s, str)}
    if undefined := sorted(map(str, used - {rule.lhs() for rule in productions})):
        raise UsageError(
            f"{url} has no rule for {some_of(undefined)}. Add one, or put a word in quotes."
        )
    _check_no_cycle(productions, url)


def _check_no_cycle(productions: Sequence[Any], url: str) -> None:
    """Refuse a symbol that can become just itself, since a sentence would have endless trees."""
    vanishing: set[Any] = set()
    while more := {r.lhs() for r in productions if vanishing.issuperset(r.rhs())} - vanishing:
        vanishing |= more
    becomes = TopologicalSorter[Any]()
    for rule in productions:
        if len(lasting := [symbol for symbol in rule.rhs() if symbol not in vanishing]) <= 1:
            becomes.add(rule.lhs(), *(lasting or rule.rhs()))
    try:
        becomes.prepare()
    except CycleError as cycle:
        symbols = " -> ".join(map(str, reversed(cycle.args[1])))
        raise UsageError(
            f"In {url}, {symbols} can go round for ever. Remove one of those rules."
        ) from None


def _words_of(text: str, lexicon: set[str]) -> list[str]:
    """Split at spaces. What the grammar does not know as it stands is split at its signs."""
    chunks = text.split(maxsplit=MAX_WORDS)
    parts = (([c] if c in lexicon else (m[0] for m in _WORD_OR_SIGN.finditer(c))) for c in chunks)
    words = list(islice((word for part in parts for word in part), MAX_WORDS + 1))
    if len(words) > MAX_WORDS:
        raise ValueError(f"It has over {MAX_WORDS} words. Give one sentence a record.")
    if unknown := [repr(word[:40]) for word in dict.fromkeys(words) if word not in lexicon]:
        raise ValueError(f"The grammar does not have the word {some_of(unknown)}.")
    return words


def _trees(chart: Any, edge: Any) -> Iterator[str]:
    """Yield an edge's trees one at a time. NLTK's walk builds them all first, even billions."""
    if isinstance(edge.lhs(), str):
        yield edge.lhs().translate(_BRACKETS)
        return
    for children in chart.child_pointer_lists(edge):
        for inside in _sequences(chart, children):
            yield f"({edge.lhs()}{inside})"


def _sequences(chart: Any, edges: Sequence[Any]) -> Iterator[str]:
    if not edges:
        yield ""
        return
    for first in _trees(chart, edges[0]):
        for rest in _sequences(chart, edges[1:]):
            yield f" {first}{rest}"
