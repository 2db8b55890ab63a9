"""summarize on an instruction-tuned model: first a long text's pieces, and then their summaries."""

from functools import partial

from shardmill.broker.specs import Summarize
from shardmill.tasks.api import Record, sentences_of
from shardmill.tasks.jobs.neural.llm.pieces import ask_of_each, pieces_of
from shardmill.tasks.jobs.neural.llm.requests import Choice, Request, Steps

_PIECE_BYTES = 12_000  # About 3,000 tokens. Some servers silently drop what is past 4,096.
#: A text with fewer bytes is its own summary. A model would make things up to fill one.
_SHORTEST = 100


def summarize(spec: Summarize, record: Record) -> Steps:
    text = record.text.strip()
    if len(text.encode()) < min(_SHORTEST, 4 * spec.max_new_tokens):
        return {"summary": text}
    request_of = partial(_request, spec.max_new_tokens)
    while True:
        answers = yield from ask_of_each(text, pieces_of(text, _PIECE_BYTES), request_of)
        summary = "\n".join(_summary_in(choice) for _, choice in answers)
        if len(answers) == 1:
            return {"summary": summary}
        if len(summary) > 0.9 * len(text):
            raise ValueError("The summaries of its pieces are no shorter than they.")
        text = summary


def whole_sentences(text: str, has_ended: bool) -> str:
    """Drop the unfinished last sentence of a summary that ran into the limit, if it has others."""
    sentences = sentences_of(text)
    is_cut = not has_ended and len(sentences) > 1 and not text.endswith((".", "!", "?"))
    return text[: sentences[-2].stop] if is_cut else text


def _request(max_new_tokens: int, text: str) -> Request:
    instruction = (
        f"Summarize the text above in at most {max_new_tokens // 2} words, in its own language. "
        "Write only the summary."
    )
    prompt = f"<text>\n{text}\n</text>\n\n{instruction}"
    return Request(prompt=prompt, max_new_tokens=max_new_tokens, answers_at_once=True)


def _summary_in(choice: Choice) -> str:
    if not (text := choice.text.strip()):
        advice = " It only thought. Raise --max-new-tokens." if choice.reasoning else ""
        raise ValueError(f"The model wrote no summary.{advice}")
    return whole_sentences(text, choice.finish_reason != "length")
